package client

import (
	"context"

	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// StatusOptions are the choices of Status.
type StatusOptions struct {
	Target
}

// StatusResult is a cluster, and the runs that its directory remembers.
type StatusResult struct {
	Cluster
	// Running is whether a command is at work in the directory now.
	Running  bool           `json:"running"`
	Timeline []stages.Entry `json:"timeline"`
}

// Status reports on a cluster. It writes nothing, and can run beside other commands.
func (c *Client) Status(ctx context.Context, o StatusOptions) (*StatusResult, error) {
	return call(c, func(s *session) (*StatusResult, error) {
		if err := s.useDir(o.Dir); err != nil {
			return nil, err
		}
		journal, err := stages.ReadJournal(s.dir)
		if err != nil {
			return nil, model.AsConfigError(err)
		}
		if journal == nil {
			identity, err := readIdentity(s.dir)
			if err != nil {
				return nil, err
			}
			journal = &stages.Journal{InfraID: identity.InfraID}
		}
		state, err := stages.ReadInventory(s.dir)
		if err != nil {
			s.log.Warn("the machines cannot be shown: " + err.Error())
		}
		return &StatusResult{Cluster: *newCluster(journal, state), Running: workdir.Running(s.dir), Timeline: list(journal.Timeline)}, nil
	})
}
