package redact

import (
	"regexp"
	"strings"
)

var (
	urlQuery    = regexp.MustCompile(`(https?://[^\s"'?\\]+\?)(?:[^\s"'\\]|\\u0026)*(?:[^\s"'\\:,.)])`)
	signedQuery = regexp.MustCompile(`(?i)sig|token|credential|hmac|auth|key`)
)

// SignedURLs removes the whole query of each URL that looks signed. Download
// sites name their signatures as they please, so no list of names would do.
func SignedURLs(text string) string {
	if !strings.Contains(text, "?") {
		return text
	}
	return urlQuery.ReplaceAllStringFunc(text, func(url string) string {
		address, query, _ := strings.Cut(url, "?")
		if !signedQuery.MatchString(query) {
			return url
		}
		return address + "?" + Placeholder
	})
}
