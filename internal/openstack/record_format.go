package openstack

import (
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"provisioner/internal/model"
)

// maxDescription is in characters. JSON would not fit, so a record is a CSV line.
const maxDescription = 255

// encodeRecord cuts the holder's name short until the record fits a description.
func encodeRecord(r model.Record) (string, error) {
	holder := []rune(strings.Map(func(c rune) rune {
		// Neutron's tables often hold no character of four bytes.
		if utf8.RuneLen(c) == utf8.UTFMax || unicode.IsControl(c) {
			return '?'
		}
		return c
	}, r.Claim.Holder))
	for n := min(len(holder), maxDescription); n >= 0; n-- {
		var line strings.Builder
		err := csv.NewWriter(&line).WriteAll([][]string{{
			"v" + strconv.Itoa(model.RecordVersion), r.Build, r.Backend, r.Place, strconv.FormatBool(r.Destroying),
			r.Claim.Directory, r.Claim.Run, strconv.Itoa(r.Claim.Renewals), string(holder[:n]),
		}})
		if text := strings.TrimSuffix(line.String(), "\n"); err != nil || utf8.RuneCountInString(text) <= maxDescription {
			return text, err
		}
	}
	return "", fmt.Errorf("it is longer than %d characters", maxDescription)
}

func decodeRecord(description string) (r model.Record, readable bool, err error) {
	var version int
	_, _ = fmt.Sscanf(description, "v%d,", &version) // a damaged one stays zero
	if version > model.RecordVersion {
		return r, false, model.Refuse("it has format version %d, so a newer provisioner wrote it; use that one", version)
	}
	f, _ := csv.NewReader(strings.NewReader(description)).Read() // a damaged one lacks fields
	if version < 1 || len(f) != 9 {
		return r, false, nil
	}
	renewals, _ := strconv.Atoi(f[7]) // it only makes writes differ
	return model.Record{
		Build: f[1], Backend: f[2], Place: f[3], Destroying: f[4] == "true",
		Claim: model.Claim{Directory: f[5], Run: f[6], Renewals: renewals, Holder: f[8]},
	}, true, nil
}
