package redact

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var duplicateName = regexp.MustCompile(`(?s)duplicate name "(.*?)" in list: `)

// KubeconfigError replaces those of client-go's errors that quote a kubeconfig's
// secrets, which no Set knows while the file cannot be read.
func KubeconfigError(err error) error {
	if err == nil {
		return nil
	}
	// The list that follows has every user's token and key.
	if match := duplicateName.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("two entries of one list are named %q; remove or rename one", match[1])
	}
	if strings.Contains(err.Error(), "invalid 'proxy-url'") {
		return errors.New("its proxy-url is not an http, https or socks5 URL; in a password, characters such as # / ? must be percent-encoded")
	}
	return err
}
