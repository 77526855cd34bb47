// Package state reads and prunes Terraform's state. Doing so here spares a run
// of Terraform for each question, and each run hashes a very large provider.
package state

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const formatVersion = 4

// ErrDamaged means that a state is not JSON of the right shape.
var ErrDamaged = errors.New("the Terraform state is damaged")

// State is a state file. Fields of resources that we do not read are kept.
type State struct {
	file file
	// Instances are the managed resources.
	Instances []Instance
}

type file struct {
	Version          int                          `json:"version"`
	TerraformVersion string                       `json:"terraform_version,omitempty"`
	Serial           uint64                       `json:"serial"`
	Lineage          string                       `json:"lineage"`
	Outputs          json.RawMessage              `json:"outputs,omitempty"`
	Resources        []map[string]json.RawMessage `json:"resources"`
}

// Instance is one object in the cloud.
type Instance struct {
	Address Address
	// Tainted means that its creation began and was not seen to finish.
	Tainted bool
	// Attributes may hold secrets.
	Attributes map[string]any
}

// Text returns an attribute that is a string, or else nothing.
func (i Instance) Text(attribute string) string {
	text, _ := i.Attributes[attribute].(string)
	return text
}

// The AWS provider fills the first when it imports an instance, and the second
// when it launches one.
var userDataAttributes = []string{"user_data", "user_data_base64"}

// HasUserData reports whether the instance is a machine whose user data is recorded.
func (i Instance) HasUserData() bool {
	return slices.ContainsFunc(userDataAttributes, func(name string) bool { return i.Text(name) != "" })
}

// Empty returns a state with no history.
func Empty() *State { return &State{file: file{Version: formatVersion, Lineage: rand.Text()}} }

// Parse reads a state. Terraform writes nothing where there is none.
func Parse(content []byte) (*State, error) {
	if len(bytes.TrimSpace(content)) == 0 {
		return Empty(), nil
	}
	s := &State{}
	if err := json.Unmarshal(content, &s.file); err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	if s.file.Version != formatVersion {
		return nil, fmt.Errorf("the Terraform state's format has version %d, and only %d is known", s.file.Version, formatVersion)
	}
	for _, resource := range s.file.Resources {
		instances, _, err := instancesOf(resource)
		if err != nil {
			return nil, err
		}
		s.Instances = append(s.Instances, instances...)
	}
	return s, nil
}

func instancesOf(resource map[string]json.RawMessage) (instances []Instance, raw []json.RawMessage, err error) {
	text := func(field string) (value string) {
		_ = json.Unmarshal(resource[field], &value) // a resource of the root has no module
		return value
	}
	if text("mode") != "managed" {
		return nil, nil, nil
	}
	block := Address(text("type") + "." + text("name"))
	if module := text("module"); module != "" {
		block = Address(module+".") + block
	}
	if err := json.Unmarshal(resource["instances"], &raw); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", block, err)
	}
	for _, content := range raw {
		var stored struct {
			Key        any            `json:"index_key"`
			Status     string         `json:"status"`
			Attributes map[string]any `json:"attributes"`
		}
		if err := json.Unmarshal(content, &stored); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", block, err)
		}
		instance := Instance{Address: block, Tainted: stored.Status == "tainted", Attributes: stored.Attributes}
		switch key := stored.Key.(type) {
		case string:
			instance.Address = block.Key(key)
		case float64:
			instance.Address += Address(fmt.Sprintf("[%.0f]", key))
		}
		instances = append(instances, instance)
	}
	return instances, raw, nil
}

// None selects no instance.
func None(Instance) bool { return false }

// InPlaceOf returns s with the lineage and serial of the state that it is to replace.
func (s *State) InPlaceOf(stored *State) *State {
	next := *s
	next.file.Lineage, next.file.Serial = stored.file.Lineage, stored.file.Serial
	return &next
}

// Without returns the content of the state's next revision, which lacks the
// instances that drop selects.
func (s *State) Without(drop func(Instance) bool) ([]byte, error) { return s.next(drop, false) }

// WithoutUserData is Without, and also leaves out every machine's user data.
// The modules never change a machine, so no plan misses it.
func (s *State) WithoutUserData(drop func(Instance) bool) ([]byte, error) { return s.next(drop, true) }

func (s *State) next(drop func(Instance) bool, stripUserData bool) ([]byte, error) {
	next := s.file
	next.Serial++
	next.Resources = []map[string]json.RawMessage{}
	for _, resource := range s.file.Resources {
		instances, raw, err := instancesOf(resource)
		if err != nil {
			return nil, err
		}
		var kept []json.RawMessage
		for i, instance := range instances {
			if stripUserData && instance.HasUserData() {
				if raw[i], err = withoutUserData(raw[i]); err != nil {
					return nil, err
				}
			}
			if !drop(instance) {
				kept = append(kept, raw[i])
			}
		}
		if len(kept) == 0 {
			continue
		}
		resource = maps.Clone(resource)
		if resource["instances"], err = json.Marshal(kept); err != nil {
			return nil, err
		}
		next.Resources = append(next.Resources, resource)
	}
	if len(next.Resources) == 0 {
		next.Outputs = json.RawMessage("{}")
	}
	return json.MarshalIndent(next, "", "  ")
}

func withoutUserData(instance json.RawMessage) (_ json.RawMessage, err error) {
	var fields, attributes map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(instance, &fields), json.Unmarshal(fields["attributes"], &attributes)); err != nil {
		return nil, err
	}
	for _, name := range userDataAttributes {
		if attributes[name] != nil {
			attributes[name] = json.RawMessage("null")
		}
	}
	if fields["attributes"], err = json.Marshal(attributes); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// Has reports whether any instance matches.
func (s *State) Has(match func(Instance) bool) bool { return slices.ContainsFunc(s.Instances, match) }
