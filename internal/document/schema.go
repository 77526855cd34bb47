package document

import (
	"reflect"
	"strings"
)

// Use is what becomes of a field.
type Use string

// The uses.
const (
	UseRead    Use = "read"
	UsePassed  Use = "passed"
	UseRefused Use = "refused"
)

// SchemaField is a field that a struct decodes. In its path, [] stands for any
// entry of a list.
type SchemaField struct {
	Path, Key string
	Use       Use
	// Section marks a field that has fields of its own.
	Section bool
}

// Schema lists all the fields of T, outer before inner.
func Schema[T any]() []SchemaField { return schema(reflect.TypeFor[T](), "") }

func schema(t reflect.Type, path string) []SchemaField {
	var fields []SchemaField
	for field := range t.Fields() {
		name := fieldName(field)
		if name == "" {
			continue
		}
		found := SchemaField{Path: join(path, name), Key: name, Use: UseRead}
		inner, innerPath := field.Type, found.Path
		for ; inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice; inner = inner.Elem() {
			if inner.Kind() == reflect.Slice {
				innerPath += "[]"
			}
		}
		switch inner {
		case reflect.TypeFor[Passed]():
			found.Use = UsePassed
		case reflect.TypeFor[Refused]():
			found.Use = UseRefused
		}
		found.Section = isSection(inner)
		fields = append(fields, found)
		if found.Section {
			fields = append(fields, schema(inner, innerPath)...)
		}
	}
	return fields
}

func fieldName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

func fieldNamed(t reflect.Type, key string) (reflect.StructField, bool) {
	for field := range t.Fields() {
		if name := fieldName(field); name != "" && strings.EqualFold(name, key) {
			return field, true
		}
	}
	return reflect.StructField{}, false
}
