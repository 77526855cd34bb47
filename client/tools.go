package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"provisioner/internal/tools"
)

// ToolsOptions choose among the programs that the backends run.
type ToolsOptions struct {
	// Backend, with a Name, and Platform each narrow the choice.
	Backend  BackendOptions
	Platform string
	// IgnorePath has InstallTools also install what is found elsewhere.
	IgnorePath bool
}

// Tool is a program, or a file that one needs.
type Tool struct {
	Name    string `json:"name"`
	Backend string `json:"backend"`
	// Pinned is the version that an install gives. One on PATH may differ.
	Pinned string `json:"pinned"`
	Found  bool   `json:"found"`
	Path   string `json:"path"`
	// Source is flag, PATH, release or, for the tool directory, cache.
	Source string `json:"source"`

	tool tools.Tool
}

// ToolsResult is the tool directory, and where each tool is found.
type ToolsResult struct {
	Directory string `json:"directory"`
	Tools     []Tool `json:"tools"`
}

// ListTools says where each tool is found, and installs nothing.
func (c *Client) ListTools(_ context.Context, o ToolsOptions) (*ToolsResult, error) {
	return call(c, func(s *session) (*ToolsResult, error) { return s.findTools(o) })
}

// InstallTools puts what is missing into the tool directory.
func (c *Client) InstallTools(ctx context.Context, o ToolsOptions) (*ToolsResult, error) {
	return call(c, func(s *session) (*ToolsResult, error) {
		needed, err := s.neededTools(o)
		if err != nil {
			return nil, err
		}
		store := tools.NewStore(s.log)
		for _, t := range needed {
			install := store.Ensure
			if o.IgnorePath && t.tool.Install != nil {
				install = store.Install
			}
			if _, err := install(ctx, t.tool); err != nil {
				return nil, fmt.Errorf("%w; what was installed before it is kept, so run the same command to go on", err)
			}
		}
		return s.findTools(o)
	})
}

func (s *session) findTools(o ToolsOptions) (*ToolsResult, error) {
	needed, err := s.neededTools(o)
	if err != nil {
		return nil, err
	}
	store := tools.NewStore(s.log)
	for i := range needed {
		t := &needed[i]
		location, err := store.Find(t.tool)
		if err != nil && !errors.Is(err, tools.ErrNotFound) {
			return nil, err
		}
		t.Found, t.Path, t.Source, t.tool = err == nil, location.Path, string(location.Source), tools.Tool{}
	}
	return &ToolsResult{store.Dir, needed}, nil
}

func (s *session) neededTools(o ToolsOptions) (needed []Tool, _ error) {
	if err := s.useBackend(o.Backend); err != nil {
		return nil, err
	}
	if _, err := findPlatform(o.Platform); err != nil && o.Platform != "" {
		return nil, err
	}
	for _, platform := range platforms {
		for _, backend := range backendKinds {
			if o.Platform != "" && o.Platform != platform.Name || s.backend.Name != "" && s.backend.Name != backend.name {
				continue
			}
			for _, t := range backend.tools(s, &platform) {
				if !slices.ContainsFunc(needed, func(other Tool) bool { return other.Name == t.Name }) {
					needed = append(needed, Tool{Name: t.Name, Backend: backend.name, Pinned: t.Version, tool: t})
				}
			}
		}
	}
	return needed, nil
}
