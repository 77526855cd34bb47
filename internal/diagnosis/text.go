package diagnosis

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"provisioner/internal/redact"
)

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}

// lastLines copies, so that a few lines do not keep a long list alive.
func lastLines(all []string, n int) []string { return slices.Clone(all[max(len(all)-n, 0):]) }

func lastIndex(all []string, pattern *regexp.Regexp) int {
	for i, line := range slices.Backward(all) {
		if pattern.MatchString(line) {
			return i
		}
	}
	return -1
}

// capture returns the text of whichever group of a pattern matched.
func capture(pattern *regexp.Regexp, text string) string {
	if groups := pattern.FindStringSubmatch(text); groups != nil {
		return strings.Join(groups[1:], "")
	}
	return ""
}

var terminalEscape = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// Printable makes text from a machine one short line, without secrets and
// without anything that a terminal would obey.
func Printable(text string, secrets *redact.Set) string {
	const longest = 1000
	text = secrets.String(redact.SignedURLs(terminalEscape.ReplaceAllString(text, "")))
	runes := []rune(strings.TrimSpace(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)))
	if len(runes) > longest {
		// A chain of wrapped errors ends with its reason.
		return string(runes[:longest/2]) + " ... " + string(runes[len(runes)-longest/2:])
	}
	return string(runes)
}
