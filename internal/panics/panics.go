// Package panics turns panics into errors, so that state is still collected
// and the message still has its secrets removed.
package panics

import (
	"fmt"
	"runtime/debug"
)

// Catch calls f, and returns its error or its panic.
func Catch(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("internal error: %v\n%s", value, debug.Stack())
		}
	}()
	return f()
}
