package client

import "context"

// ListOptions say where List looks.
type ListOptions struct{ Place Place }

// ListResult is the clusters of one place.
type ListResult struct {
	Clusters []ListedCluster `json:"clusters"`
}

// List finds clusters by their tags, whoever made them.
func (c *Client) List(ctx context.Context, o ListOptions) (*ListResult, error) {
	return call(c, func(s *session) (*ListResult, error) {
		platform, err := o.Place.platform()
		if err != nil {
			return nil, err
		}
		clusters, err := platform.list(ctx, o.Place.Name, s.log, s.secrets)
		if err != nil {
			return nil, err
		}
		return &ListResult{list(clusters)}, nil
	})
}
