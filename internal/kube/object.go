package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
)

type (
	Object     = unstructured.Unstructured
	Fields     = map[string]any
	objectList = unstructured.UnstructuredList
)

// Core returns a kind of the core API group.
func Core(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Version: "v1", Kind: kind}
}

// Ref returns an object that has only its identity.
func Ref(kind schema.GroupVersionKind, namespace, name string) *Object {
	o := &Object{}
	o.SetGroupVersionKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// New returns an object whose top-level fields may be of any type that has a
// JSON form. It panics on one that has none.
func New(kind schema.GroupVersionKind, namespace, name string, fields Fields) *Object {
	o := Ref(kind, namespace, name)
	maps.Copy(o.Object, fields)
	lo.Must0(o.UnmarshalJSON(lo.Must(json.Marshal(o.Object))))
	return o
}

// Name names an object for a person.
func Name(o *Object) string { return o.GetKind() + " " + o.GetName() }

// String returns a field, or "" if it is missing or not a string.
func String(fields Fields, path ...string) string { return field[string](fields, path) }

// Bool returns a field, or false if it is missing or not a boolean.
func Bool(fields Fields, path ...string) bool { return field[bool](fields, path) }

// Map returns a field without copying it, or nil if it is not an object.
func Map(fields Fields, path ...string) Fields { return field[Fields](fields, path) }

// Items returns the objects in a list field, without copying them.
func Items(fields Fields, path ...string) (items []Fields) {
	for _, item := range field[[]any](fields, path) {
		if item, ok := item.(Fields); ok {
			items = append(items, item)
		}
	}
	return items
}

// Conditions returns the conditions in an object's status, without copying them.
func Conditions(o *Object) []Fields { return Items(o.Object, "status", "conditions") }

func field[T any](fields Fields, path []string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(fields, path...) // a wrong type counts as missing
	typed, _ := value.(T)
	return typed
}

// Condition returns the status of one of an object's conditions, or "".
func Condition(o *Object, conditionType string) string {
	condition, _ := lo.Find(Conditions(o), func(c Fields) bool { return String(c, "type") == conditionType })
	return String(condition, "status")
}

// Parse reads a stream of YAML or JSON documents.
func Parse(stream []byte) ([]*Object, error) {
	var objects []*Object
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(stream), 4096)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && (len(document) == 0 || string(document) == "null") {
			continue
		}
		o := &Object{}
		if err == nil && o.UnmarshalJSON(document) != nil {
			// That error would quote the document, which may be a Secret.
			err = errors.New("it is not a Kubernetes object with a kind")
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		objects = append(objects, o)
	}
}

// Stream is the reverse of Parse. It writes JSON, which is the quicker to read.
func Stream(objects []*Object) ([]byte, error) {
	var stream bytes.Buffer
	for _, o := range objects {
		if err := json.NewEncoder(&stream).Encode(o.Object); err != nil {
			return nil, err
		}
	}
	return stream.Bytes(), nil
}
