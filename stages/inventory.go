package stages

import (
	"fmt"
	"path/filepath"

	"provisioner/backends"
	"provisioner/internal/workdir"
)

// InventoryVersion is the format version of inventory.json and its copies.
const InventoryVersion = 1

const fileTimeLayout = "20060102T150405.000Z"

type inventoryFile struct {
	Version int    `json:"version"`
	InfraID string `json:"infraID"`
	backends.State
}

// ReadInventory reads the state last collected in a directory: nil if none was.
func ReadInventory(dir string) (*backends.State, error) {
	var file inventoryFile
	found, err := workdir.ReadJSON(workdir.Path(dir, workdir.Inventory), InventoryVersion, &file)
	if err != nil || !found {
		return nil, err
	}
	return &file.State, nil
}

func (r *run) storeState(state *backends.State) error {
	r.see(state)
	for name, content := range state.Files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the backend's file %q lies outside the asset directory", name)
		}
		if err := workdir.WriteFile(filepath.Join(r.Dir, name), content); err != nil {
			return err
		}
	}
	if err := r.writeInventory(state, workdir.Inventory); err != nil {
		return err
	}
	r.state = state
	return nil
}

func (r *run) retainState(state *backends.State, teardown string) error {
	name := state.CollectedAt.Format(fileTimeLayout) + "-before-" + teardown + ".json"
	return r.writeInventory(state, workdir.Collected, name)
}

func (r *run) writeInventory(state *backends.State, path ...string) error {
	file := inventoryFile{Version: InventoryVersion, InfraID: r.InfraID, State: *state}
	// Readers get [] and never null.
	file.Machines = append([]backends.Machine{}, state.Machines...)
	file.Resources = append([]backends.Resource{}, state.Resources...)
	return workdir.WriteJSON(workdir.Path(r.Dir, path...), file)
}
