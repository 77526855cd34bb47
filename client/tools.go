package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"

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
}

// ToolsResult is the tool directory, and where each tool is found.
type ToolsResult struct {
	Directory string `json:"directory"`
	Tools     []Tool `json:"tools"`
}

// ListTools says where each tool is found, and installs nothing.
func (c *Client) ListTools(ctx context.Context, o ToolsOptions) (*ToolsResult, error) {
	return call(c, func(s *session) (*ToolsResult, error) { return s.findTools(ctx, o, false) })
}

// InstallTools puts what is missing into the tool directory.
func (c *Client) InstallTools(ctx context.Context, o ToolsOptions) (*ToolsResult, error) {
	return call(c, func(s *session) (*ToolsResult, error) { return s.findTools(ctx, o, true) })
}

func (s *session) findTools(ctx context.Context, o ToolsOptions, install bool) (*ToolsResult, error) {
	if err := s.useBackend(o.Backend); err != nil {
		return nil, err
	}
	if _, err := findPlatform(o.Platform); err != nil && o.Platform != "" {
		return nil, err
	}
	store := tools.NewStore(s.log)
	r := &ToolsResult{Directory: store.Dir}
	needed, backendOf := s.neededTools(o.Platform)
	for _, t := range needed {
		if install {
			fetch := lo.Ternary(o.IgnorePath && t.Install != nil, store.Install, store.Ensure)
			if _, err := fetch(ctx, t); err != nil {
				return nil, fmt.Errorf("%w; what was installed before it is kept, so run the same command to go on", err)
			}
		}
		at, err := store.Find(t)
		if err != nil && !errors.Is(err, tools.ErrNotFound) {
			return nil, err
		}
		r.Tools = append(r.Tools, Tool{
			Name: t.Name, Backend: backendOf[t.Name], Pinned: t.Version, Found: err == nil, Path: at.Path, Source: string(at.Source),
		})
	}
	return r, nil
}

func (s *session) neededTools(platform string) (needed []tools.Tool, backendOf map[string]string) {
	backendOf = map[string]string{}
	for _, p := range platforms {
		for _, backend := range backendKinds {
			if platform != "" && platform != p.Name || s.backend.Name != "" && s.backend.Name != backend.name {
				continue
			}
			for _, t := range backend.tools(s, &p) {
				if backendOf[t.Name] == "" {
					needed, backendOf[t.Name] = append(needed, t), backend.name
				}
			}
		}
	}
	return needed, backendOf
}
