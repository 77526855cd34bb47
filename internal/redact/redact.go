// Package redact keeps secrets out of text that leaves the program.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Placeholder stands where a secret was.
const Placeholder = "[redacted]"

// Shorter values would match ordinary words. In a URL, a pattern covers them.
const shortestSecret = 6

// A pattern's first group is kept and the rest of its match is replaced. The
// hint, in lower case, spares most lines the regular expression.
var patterns = []struct {
	hint string
	*regexp.Regexp
}{
	{"private key", regexp.MustCompile(`(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)`)},
	{"x-amz-", regexp.MustCompile(`(?i)(X-Amz-(?:Signature|Credential|Security-Token)(?:=|%3D|: ))[^&\s"'\\]+`)},
	{"sig", regexp.MustCompile(`(?i)((?:[?&]|\\u0026)(?:signature|sig|temp_url_sig)=)[^&\s"'\\]+`)},
	{"-token", regexp.MustCompile(`(?i)(X-(?:Auth|Subject)-Token\\?"?(?:,\\?"value\\?")?[:=] ?\[?\\?"?)[\w.~+/=-]{8,}`)},
	{"authorization", regexp.MustCompile(`(?i)(Authorization"?: ?"?(?:Basic|Bearer) )[\w.~+/=-]+`)},
	{`"auth`, regexp.MustCompile(`(\\?"auth\\?": ?\\?")[A-Za-z0-9+/=]{8,}`)},
	{"gaaaaa", regexp.MustCompile(`()gAAAAA[\w%=-]{40,}`)}, // a Keystone Fernet token
}

var urlPassword = regexp.MustCompile(`(://[^/\s:@"']*:)[^/\s"]+@`)

// Set is the secrets that the program knows of. The zero value is empty, and a
// nil Set redacts by pattern only. It is safe for concurrent use.
type Set struct {
	mu    sync.RWMutex
	forms []string // longest first, so that no secret survives in part
}

// Add registers secrets, raw and in the encodings that they travel in.
func (s *Set) Add(secrets ...string) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= shortestSecret {
			s.forms = append(s.forms, encodings(secret)...)
		}
	}
	slices.SortFunc(s.forms, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	s.forms = slices.Compact(s.forms)
}

// String returns text without the known secrets and without anything shaped
// like one: passwords in URLs, signatures, tokens and private keys.
func (s *Set) String(text string) string {
	if s != nil {
		s.mu.RLock()
		for _, form := range s.forms {
			text = strings.ReplaceAll(text, form, Placeholder)
		}
		s.mu.RUnlock()
	}
	lower := strings.ToLower(text)
	for _, p := range patterns {
		if strings.Contains(lower, p.hint) {
			text = p.ReplaceAllString(text, "${1}"+Placeholder)
		}
	}
	if strings.Contains(text, "@") {
		text = urlPassword.ReplaceAllString(text, "${1}"+Placeholder+"@")
	}
	return text
}

func encodings(secret string) []string {
	quoted, _ := json.Marshal(secret) // a string always marshals
	forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), string(quoted[1 : len(quoted)-1])}
	// Inside a longer base64 text a secret starts at one of three offsets, and
	// only its whole three-byte groups encode the same whatever surrounds them.
	for offset := range 3 {
		if whole := (len(secret) - offset) / 3 * 3; whole >= shortestSecret {
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(secret[offset:offset+whole])))
		}
	}
	return forms
}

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

var duplicateName = regexp.MustCompile(`(?s)duplicate name "(.*?)" in list: `)

// KubeconfigError replaces those of client-go's errors that quote a kubeconfig's
// secrets, which no Set knows while the file cannot be read.
func KubeconfigError(err error) error {
	if err == nil {
		return nil
	}
	// The list that follows has every user's token and key.
	if match := duplicateName.FindStringSubmatch(err.Error()); match != nil {
		return fmt.Errorf("two entries of one list are named %q; remove or rename one", match[1])
	}
	if strings.Contains(err.Error(), "invalid 'proxy-url'") {
		return errors.New("its proxy-url is not an http, https or socks5 URL; in a password, characters such as # / ? must be percent-encoded")
	}
	return err
}
