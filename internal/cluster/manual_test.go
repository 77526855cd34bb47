package cluster

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"provisioner/internal/document"
)

func TestTheManualListsEveryRefusedMachineField(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "## Edited Machines")
	for _, field := range slices.Concat(document.Schema[awsSpec](), document.Schema[openStackSpec]()) {
		if field.Type == reflect.TypeFor[refused]() && !strings.Contains(section, "`"+field.Key+"`") {
			t.Errorf("%s is refused, and the manual does not say so", field.Path)
		}
	}
}
