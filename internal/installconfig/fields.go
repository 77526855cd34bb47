package installconfig

import (
	"slices"
	"strings"

	"provisioner/internal/document"
)

// Refusal words the error for a field that asks for something that is not built.
func Refusal(what string) string {
	return "it asks for " + what + ", which provisioner does not build"
}

// UnknownField words the problem of an unknown field where the cloud is described.
const UnknownField = "provisioner does not know this field, and what it asks of the cloud would not be built"

func (c *Config) refuse(path, what string) { c.Source.Errorf(path, "%s", Refusal(what)) }

// judgeFields reports the fields that are refused, misplaced or unknown. The
// cluster makes the compute machines itself, so their pools may ask for anything.
func (c *Config) judgeFields() {
	for _, field := range c.Source.Refused {
		if !strings.HasPrefix(field.Path, "compute[") {
			c.refuse(field.Path, field.Reason)
		}
	}
	schema := c.schema()
	for _, field := range c.Source.Unknown {
		section := strings.TrimSuffix(field.Path, field.Key)
		places := placesFor(schema, field)
		switch {
		case section == "platform." && c.Platform.AWS == nil && c.Platform.OpenStack == nil:
			// The error about the platform says it all.
		case len(places) > 0 && !c.Source.Generated:
			c.Source.Warnf(field.Path, "it has no effect here, and belongs at %s", alternatives(places))
		case !field.Empty && (strings.HasPrefix(section, "platform.") || strings.HasPrefix(section, "controlPlane.platform.")):
			c.Source.Report(document.Unknown, field.Path, UnknownField)
		case !c.Source.Generated:
			c.Source.Warnf(field.Path, "provisioner does not know this field, and it has no effect on what is built")
		}
	}
}

// schema lists the fields but for those of the platform that is not in use.
func (c *Config) schema() []document.SchemaField {
	return slices.DeleteFunc(document.Schema[Config](), func(field document.SchemaField) bool {
		return c.Platform.AWS != nil && strings.Contains(field.Path, "platform.openstack") ||
			c.Platform.OpenStack != nil && strings.Contains(field.Path, "platform.aws")
	})
}

// placesFor returns the paths at which a key is known, keeping those that have
// the most in common with the path at which it was found.
func placesFor(schema []document.SchemaField, found document.Field) []string {
	var places []string
	best := 0
	for _, field := range schema {
		if !strings.EqualFold(field.Key, found.Key) {
			continue
		}
		switch score := likeness(field.Path, found.Path); {
		case len(places) == 0 || score > best:
			places, best = []string{field.Path}, score
		case score == best:
			places = append(places, field.Path)
		}
	}
	return places
}

// likeness prefers a path in the same top-level section, then a shorter one.
func likeness(known, found string) int {
	score := -strings.Count(known, ".")
	if topLevel(known) == topLevel(found) {
		score += 10
		if strings.Contains(known, "platform.") {
			score += 5
		}
	}
	return score
}

func topLevel(path string) string {
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end]
	}
	return path
}
