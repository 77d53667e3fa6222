package service

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"saltbridge/saltbridge/content"
	"saltbridge/saltbridge/systemd"
)

// writtenWithin reports whether a file, or anything in a folder, changed in the time before now.
func writtenWithin(path string, period time.Duration) bool {
	return slices.ContainsFunc(content.ChangeTimes(path), func(changed time.Time) bool {
		age := time.Since(changed)
		return age >= 0 && age < period
	})
}

// hashDefinition leaves it to systemd to complain of a file that cannot be read.
func hashDefinition(s systemd.Status) string {
	if s.File == "" {
		return ""
	}
	sum := sha256.New()
	for _, path := range append([]string{s.File}, s.DropIns...) {
		hash, _ := content.Hash(path)
		sum.Write([]byte(hash))
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}
