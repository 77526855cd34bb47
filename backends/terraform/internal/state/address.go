package state

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Address names one instance of a resource, as Terraform spells it.
type Address string

var (
	instanceKey = regexp.MustCompile(`\[(?:\d+|"(?:[^"\\]|\\.)*")\]`)
	templates   = strings.NewReplacer("${", "$${", "%{", "%%{")
)

// Quote returns text as an HCL string in which nothing is interpolated.
func Quote(text string) string {
	var quoted strings.Builder
	for _, r := range templates.Replace(text) {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case r == '\n' || r == '\r' || r == '\t':
			quoted.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		case r < ' ':
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// Key returns the instance of a for_each block.
func (a Address) Key(key string) Address { return a + Address("["+Quote(key)+"]") }

// Type returns the resource's type, such as aws_vpc.
func (a Address) Type() string {
	steps := strings.Split(instanceKey.ReplaceAllString(string(a), ""), ".")
	return steps[max(len(steps)-2, 0)]
}

// Name returns the innermost for_each key, which the modules make the name of
// the thing itself, or nothing.
func (a Address) Name() string {
	name := ""
	for _, key := range instanceKey.FindAllString(string(a), -1) {
		if text, err := strconv.Unquote(key[1 : len(key)-1]); err == nil {
			name = text
		}
	}
	return name
}

// Bootstrap reports whether the resource is in the bootstrap child module.
func (a Address) Bootstrap() bool { return strings.HasPrefix(string(a), "module.bootstrap[") }
