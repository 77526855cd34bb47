package redact

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strings"
	"testing"
)

func TestShapesAreRedactedWithoutBeingKnown(t *testing.T) {
	for text, want := range map[string]string{
		"via http://bob:p@ss@proxy.test:3128 now":                "via http://bob:[redacted]@proxy.test:3128 now",
		"GET https://s3.test/k?X-Amz-Signature=ab12&x=1 failed":  "GET https://s3.test/k?X-Amz-Signature=[redacted]&x=1 failed",
		`"u\u0026X-Amz-Security-Token=abc\u0026y"`:               `"u\u0026X-Amz-Security-Token=[redacted]\u0026y"`,
		"X-Auth-Token: abcdefgh12345":                            "X-Auth-Token: [redacted]",
		`{"name":"X-Auth-Token","value":"abcdefgh12345"}`:        `{"name":"X-Auth-Token","value":"[redacted]"}`,
		"Proxy-Authorization: Basic Ym9iOnB3":                    "Proxy-Authorization: Basic [redacted]",
		`{"auths":{"r.test":{"auth":"Ym9iOnB3cHc="}}}`:           `{"auths":{"r.test":{"auth":"[redacted]"}}}`,
		"a\n-----BEGIN EC PRIVATE KEY-----\nMHc\nand no end":     "a\n[redacted]",
		"pull r.test:5000/release@sha256:ab from https://r.test": "pull r.test:5000/release@sha256:ab from https://r.test",
		"docker://r.test:5000/release@sha256:ab":                 "docker://r.test:5000/release@sha256:ab",
	} {
		if got := (*Set)(nil).String(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestKnownSecretsAreRedactedInEveryEncoding(t *testing.T) {
	const secret = `tr0ub4dor &3/"horse"`
	var set Set
	set.Add(secret, "lab", "")
	quoted, _ := json.Marshal(secret)
	texts := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), string(quoted)}
	for _, prefix := range []string{"", "u", "u:"} {
		texts = append(texts, base64.StdEncoding.EncodeToString([]byte(prefix+secret+"tail")))
	}
	for _, text := range texts {
		got := set.String(text)
		if !strings.Contains(got, Placeholder) || len(got)-len(Placeholder) > len(text)/2 {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := set.String("the lab"); got != "the lab" {
		t.Errorf("a short secret spoiled a word: %q", got)
	}
}
