package client

import (
	"cmp"
	"context"
	"time"

	"provisioner/internal/model"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

// StatusOptions are the choices of Status.
type StatusOptions struct {
	Target
	// Live asks the cloud, as a Target without a directory always does.
	Live bool
}

// StatusResult is a cluster, and the runs that its directory remembers.
type StatusResult struct {
	Cluster
	// Running is whether a command is at work in the directory now.
	Running  bool           `json:"running"`
	Timeline []stages.Entry `json:"timeline"`
	// RecordedAt is when the directory's record was last written, if it has one.
	RecordedAt time.Time `json:"recordedAt,omitzero"`
	// Holder names a command that claims the cluster, from whatever directory, and
	// StatePlace is where the backend's shared records are. Only the cloud tells.
	Holder     string `json:"holder,omitempty"`
	StatePlace string `json:"statePlace,omitempty"`
}

// Status reports on a cluster. It writes nothing, and can run beside other commands.
func (c *Client) Status(ctx context.Context, o StatusOptions) (*StatusResult, error) {
	return call(c, func(s *session) (r *StatusResult, err error) {
		if o.Live || o.Dir == "" {
			r, err = s.liveStatus(ctx, o.Target)
		} else {
			r, err = s.recordedStatus(o.Target)
		}
		if err != nil {
			return nil, err
		}
		if n := len(r.Timeline); n > 0 {
			r.RecordedAt = cmp.Or(r.Timeline[n-1].End, r.Timeline[n-1].Start)
		}
		r.Running = workdir.Running(s.dir)
		return r, nil
	})
}

func (s *session) liveStatus(ctx context.Context, t Target) (*StatusResult, error) {
	if err := s.load(ctx, t); err != nil {
		return nil, err
	}
	runner, err := s.newRunner(BackendOptions{}, Timeouts{})
	if err != nil {
		return nil, err
	}
	outcome, err := runner.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	return &StatusResult{
		Cluster: *s.summarizeListing(outcome), Timeline: list(outcome.Journal.Timeline), Holder: outcome.Holder, StatePlace: outcome.Place,
	}, nil
}

func (s *session) recordedStatus(t Target) (*StatusResult, error) {
	// A journal can do without the assets.
	unidentified := s.identify(t)
	if s.dir == "" {
		return nil, unidentified
	}
	journal, err := stages.ReadJournal(s.dir)
	switch {
	case err != nil:
		return nil, model.AsConfigError(err)
	case journal == nil && unidentified != nil:
		return nil, unidentified
	case journal == nil:
		journal = &stages.Journal{InfraID: s.job.Identity.InfraID}
	case journal.InfraID != s.job.Identity.InfraID:
		s.job.Description = nil // it is another cluster's
	}
	state, err := stages.ReadInventory(s.dir)
	if err != nil {
		s.log.Warn("the machines cannot be shown: " + err.Error())
	}
	return &StatusResult{Cluster: *s.newCluster(journal, state), Timeline: list(journal.Timeline)}, nil
}
