package aws

import (
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
)

func convert[From, To any](values []From, f func(From) To) []To {
	var converted []To
	for _, value := range values {
		converted = append(converted, f(value))
	}
	return converted
}

// sortedSet returns each non-empty value once.
func sortedSet(values []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(values))), func(s string) bool { return s == "" })
}

// distinct returns the sorted, non-empty values of one field.
func distinct[T any](values []T, field func(T) string) []string {
	return sortedSet(convert(values, field))
}

// text reads an optional string of the SDK.
func text(s *string) string { return sdk.ToString(s) }
