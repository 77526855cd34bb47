// Package e2e tests the real programs against the sandbox's clouds. Its tests
// carry the build tag e2e; docs/testing.md says how to run them.
package e2e
