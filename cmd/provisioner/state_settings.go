package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// stateSettings collects --state-config. A slice flag would split values at
// commas, and the flag package would print a value that Set refused.
type stateSettings []string

func (s *stateSettings) Set(value string) error {
	*s = append(*s, value)
	return nil
}

func (*stateSettings) String() string { return "" }

func (s *stateSettings) parse() (map[string]string, error) {
	settings := map[string]string{}
	for _, argument := range *s {
		path, isFile := strings.CutPrefix(argument, "@")
		if !isFile {
			key, value, ok := strings.Cut(argument, "=")
			if !ok {
				return nil, errors.New("--state-config takes KEY=VALUE or @FILE")
			}
			settings[key] = value
			continue
		}
		if err := readStateSettings(path, settings); err != nil {
			return nil, fmt.Errorf("--state-config: %w", err)
		}
	}
	return settings, nil
}

func readStateSettings(path string, settings map[string]string) error {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	}
	if err != nil {
		return err
	}
	for number, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if !ok {
			return fmt.Errorf("line %d of %s is not KEY=VALUE", number+1, path)
		}
		if settings[strings.TrimSpace(key)], ok = settingValue(strings.TrimSpace(value)); !ok {
			return fmt.Errorf("line %d of %s has a value that begins with a quote and is not one quoted string", number+1, path)
		}
	}
	return nil
}

// settingValue also reads a string as Terraform's own files of settings have
// it: in quotes, and perhaps with a comment behind it.
func settingValue(text string) (value string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		return text, true
	}
	quoted, err := strconv.QuotedPrefix(text)
	if err != nil {
		return "", false
	}
	value, err = strconv.Unquote(quoted)
	rest := strings.TrimSpace(text[len(quoted):])
	return value, err == nil && (rest == "" || strings.HasPrefix(rest, "#") || strings.HasPrefix(rest, "//"))
}
