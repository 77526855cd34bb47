package installconfig_test

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"provisioner/internal/document"
	"provisioner/internal/installconfig"
)

// documentedFields returns the use that the manual gives each path, and a
// section's for all that is below it.
func documentedFields(t *testing.T) map[string]string {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	machines := func(platform string) []string {
		return []string{"controlPlane." + platform + ".", "compute." + platform + ".", platform + ".defaultMachinePlatform."}
	}
	prefixesByHeading := map[string][]string{
		"Top level": {""}, "Pools": {"controlPlane.", "compute."},
		"platform.aws": {"platform.aws."}, "AWS machines": machines("platform.aws"),
		"platform.openstack": {"platform.openstack."}, "OpenStack machines": machines("platform.openstack"),
	}
	uses := map[string]string{
		"built": "read", "checked": "read", "deprecated": "read",
		"refused": "refused", "passed": "passed",
	}
	quoted := regexp.MustCompile("`([^`]+)`")
	documented := map[string]string{}
	var prefixes []string
	for line := range strings.Lines(string(manual)) {
		if strings.HasPrefix(line, "#") {
			prefixes = prefixesByHeading[strings.Trim(line, "# \n")]
		}
		if cells := strings.Split(line, "|"); len(cells) > 3 {
			for _, name := range quoted.FindAllStringSubmatch(cells[1], -1) {
				for _, prefix := range prefixes {
					documented[prefix+name[1]] = uses[strings.TrimSpace(cells[2])]
				}
			}
		}
	}
	return documented
}

func TestTheManualListsEveryFieldWithItsUse(t *testing.T) {
	documented, exists := documentedFields(t), map[string]bool{}
	schema := document.Schema[installconfig.Config]()
	for i, field := range schema {
		path := strings.ReplaceAll(field.Path, "[]", "")
		exists[path] = true
		listed := path
		for documented[listed] == "" && strings.Contains(listed, ".") {
			listed = listed[:strings.LastIndex(listed, ".")]
		}
		use := "read"
		switch field.Type {
		case reflect.TypeFor[document.Passed]():
			use = "passed"
		case reflect.TypeFor[document.Refused]():
			use = "refused"
		}
		section := i+1 < len(schema) && strings.HasPrefix(strings.ReplaceAll(schema[i+1].Path, "[]", ""), path+".")
		if !section && documented[listed] != use {
			t.Errorf("%s is %s, and the manual says %q", path, use, documented[listed])
		}
	}
	for path := range documented {
		if !exists[path] {
			t.Errorf("the manual lists %s, which is not a field", path)
		}
	}
}
