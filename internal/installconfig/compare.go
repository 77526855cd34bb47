package installconfig

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"provisioner/internal/document"
)

// Difference is a field in which two configs differ.
type Difference struct {
	Path string
	// First and Second are the values, unless the field is Secret or too long to show.
	First, Second string
	Secret        bool
}

// Differences compares the fields that shape the infrastructure, after defaults
// and deprecated spellings are settled.
func Differences(first, second *Config) []Difference {
	x, y := first.infrastructure(), second.infrastructure()
	hidden := []string{"proxy.httpProxy", "proxy.httpsProxy", "additionalTrustBundle", openStackPath + ".clusterOSImage"}
	// openshift-install takes an absent one from the environment.
	const cloud = openStackPath + ".cloud"
	if x[cloud] == "" || y[cloud] == "" {
		x[cloud], y[cloud] = "", ""
	}
	paths := slices.AppendSeq(slices.Collect(maps.Keys(x)), maps.Keys(y))
	slices.Sort(paths)
	show := func(value string) string {
		if value == "" {
			return "not set"
		}
		return fmt.Sprintf("%q", value)
	}
	var differences []Difference
	for _, path := range slices.Compact(paths) {
		switch {
		case x[path] == y[path]:
		case slices.Contains(hidden, path):
			differences = append(differences, Difference{Path: path, Secret: true})
		default:
			differences = append(differences, Difference{Path: path, First: show(x[path]), Second: show(y[path])})
		}
	}
	return differences
}

func (c *Config) infrastructure() map[string]string {
	values := map[string]string{}
	flatten(reflect.ValueOf(*c), "", values)
	values["additionalTrustBundle"] = strings.Join(strings.Fields(c.AdditionalTrustBundle), "")
	maps.DeleteFunc(values, func(path, _ string) bool {
		return path == "pullSecret" || path == "additionalTrustBundlePolicy" ||
			strings.HasPrefix(path, "networking.") && !strings.HasPrefix(path, "networking.machineNetwork")
	})
	return values
}

// flatten records each value that is set, by its path.
func flatten(value reflect.Value, path string, values map[string]string) {
	switch _, printable := value.Interface().(fmt.Stringer); {
	case value.IsZero():
	case value.Kind() == reflect.Pointer && value.Elem().Kind() == reflect.Int:
		values[path] = fmt.Sprint(value.Elem())
	case value.Kind() == reflect.Pointer:
		flatten(value.Elem(), path, values)
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			flatten(value.Index(i), document.Index(path, i), values)
		}
	case value.Kind() == reflect.Map:
		for key, entry := range value.Seq2() {
			flatten(entry, path+"."+key.String(), values)
		}
	case value.Kind() == reflect.Struct && !printable:
		for field, inner := range value.Fields() {
			if name := field.Tag.Get("json"); name != "" {
				flatten(inner, strings.TrimPrefix(path+"."+name, "."), values)
			}
		}
	default:
		values[path] = fmt.Sprint(value)
	}
}
