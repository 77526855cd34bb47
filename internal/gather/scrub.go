package gather

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"provisioner/internal/diagnosis"
	"provisioner/internal/redact"
)

const (
	// A longer line cannot be searched in pieces, and so is left out.
	maxLine = 4 << 20
	// A key whose end was cut off must not swallow the rest of its log.
	maxKeyLines = 200
)

var (
	secretName = regexp.MustCompile(`(?i)(?:secret|kubeconfig|password|credentials|clouds\.ya?ml)[^/]*$|\.(?:key|ign|tfstate)$|` +
		`(?:^|/)(?:auth|\.kube|\.docker|bootstrap/mcs|[^/]*secrets)/`)
	// Logs are named after programs, such as pod-identity-credentials.
	logName     = regexp.MustCompile(`\.log(?:\.gz)?$`)
	archiveName = regexp.MustCompile(`\.(?:tar|tar\.gz|tgz|zip|xz|zst|bz2)$`)
	objectName  = regexp.MustCompile(`\.(?:ya?ml|json)$`)
	// A file with both of these, in any order and at any depth, holds a Secret.
	// The kind alone is that of a reference to one.
	secretKind = regexp.MustCompile(`\bkind[\\"']*:[ \t\\"']*Secret(?:List)?\b`)
	secretData = regexp.MustCompile(`\b(?:data|stringData)[\\"']*:(?:[\s{]|$)`)

	// Ignition configs and MachineConfigs carry keys and the pull secret so.
	dataURL = regexp.MustCompile(`(\bdata:[\w/+.=;-]*,)[^\s"\\]+`)
	// Settings that the assets may not tell of. "username/password: " is part of
	// an error that analysis needs whole.
	passwordField = regexp.MustCompile(`(?i)((?:(?:^|[^/])password|secret_?access_?key|session_?token|client-key-data|credential_secret)\\?"?[ \t]*[:=][ \t]*\\?"?)[^\s"\\,{\[]{6,}`)
	// A service account's token, and one that oc login was given.
	clusterToken = regexp.MustCompile(`eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+|sha256~[\w-]{43}`)
	base64Run    = regexp.MustCompile(`[A-Za-z0-9+/]{40,}={0,2}`)
	encodedHints = base64Forms("PRIVATE KEY", `{"auths":`, "client-key-data")

	errSecret  = errors.New("it holds secrets")
	errArchive = errors.New("it is an archive, which cannot be searched for secrets")
)

// scrub copies a file of the bundle without its secrets. It fails with errSecret
// or errArchive for one that must stay out altogether.
func scrub(to io.Writer, from io.Reader, name string, secrets *redact.Set) error {
	if secretName.MatchString(name) && !logName.MatchString(name) {
		return errSecret
	}
	if archiveName.MatchString(name) {
		return errArchive
	}
	inner, zipped := strings.CutSuffix(name, ".gz")
	if !zipped {
		return scrubText(to, from, objectName.MatchString(name), secrets)
	}
	unzipped, err := gzip.NewReader(from)
	if err != nil || strings.HasSuffix(inner, ".gz") {
		return errArchive
	}
	rezipped := gzip.NewWriter(to)
	if err := scrub(rezipped, unzipped, inner, secrets); err != nil {
		return err
	}
	return rezipped.Close()
}

func scrubText(to io.Writer, from io.Reader, isObject bool, secrets *redact.Set) error {
	lines, out := bufio.NewReader(diagnosis.LimitReader(context.Background(), from, maxFile, errTooLarge)), bufio.NewWriter(to)
	var hasKind, hasData bool
	keyLines := 0
	for {
		line, readErr := readLine(lines)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if isObject {
			hasKind = hasKind || strings.Contains(line, "Secret") && secretKind.MatchString(line)
			hasData = hasData || containsAny(line, "data", "stringData") && secretData.MatchString(line)
		}
		if hasKind && hasData {
			return errSecret
		}
		if keyLines == 0 {
			if _, err := out.WriteString(scrubLine(line, secrets)); err != nil {
				return err
			}
		}
		keyLines = keyLinesAfter(line, keyLines)
		if readErr != nil {
			return out.Flush()
		}
	}
}

// keyLinesAfter returns how many of the next lines may belong to a private key,
// given how many might before this line.
func keyLinesAfter(line string, before int) int {
	switch marker := strings.LastIndex(line, "PRIVATE KEY-----"); {
	case marker < 0:
		return max(before-1, 0)
	case strings.LastIndex(line[:marker], "-----BEGIN") > strings.LastIndex(line[:marker], "-----END"):
		return maxKeyLines
	}
	return 0
}

func readLine(from *bufio.Reader) (string, error) {
	var line []byte
	for {
		piece, err := from.ReadSlice('\n')
		if len(line) <= maxLine {
			line = append(line, piece...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if len(line) > maxLine {
			return fmt.Sprintf("[a line of over %d MiB was left out]\n", maxLine>>20), err
		}
		return string(line), err
	}
}

// scrubLine tries each pattern only where a plain search says it may match.
func scrubLine(line string, secrets *redact.Set) string {
	text := strings.TrimSuffix(line, "\n")
	ending := line[len(text):]
	if strings.Contains(text, "data:") {
		text = dataURL.ReplaceAllString(text, "${1}"+redact.Placeholder)
	}
	if containsAny(text, encodedHints...) {
		text = base64Run.ReplaceAllStringFunc(text, func(run string) string {
			if containsAny(run, encodedHints...) {
				return redact.Placeholder
			}
			return run
		})
	}
	if containsAny(text, ".eyJ", "sha256~") {
		text = clusterToken.ReplaceAllString(text, redact.Placeholder)
	}
	text = secrets.String(redact.SignedURLs(text))
	if containsAny(strings.ToLower(text), "password", "secret", "session", "key-data") {
		text = passwordField.ReplaceAllString(text, "${1}"+redact.Placeholder)
	}
	return text + ending
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// base64Forms returns how texts look at each offset inside a longer base64 text.
func base64Forms(texts ...string) []string {
	var forms []string
	for _, text := range texts {
		for offset := range 3 {
			whole := (len(text) - offset) / 3 * 3
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[offset:offset+whole])))
		}
	}
	return forms
}
