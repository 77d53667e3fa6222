package archive

import (
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/scalar"
)

// ParseHash reads hexadecimal digits, alone or after their algorithm and = or :.
func ParseHash(text string) (digest.Digest, bool) {
	text = strings.ToLower(text)
	cut := strings.IndexAny(text, "=:")
	digits := text[cut+1:]
	if _, err := hex.DecodeString(digits); err != nil {
		return "", false
	}
	for _, algorithm := range []digest.Algorithm{digest.SHA256, digest.SHA384, digest.SHA512} {
		if len(digits) == 2*algorithm.Size() && (cut < 0 || text[:cut] == algorithm.String()) {
			return digest.NewDigestFromEncoded(algorithm, digits), true
		}
	}
	return "", false
}

// checksum is one hash in a checksum file. Its name may be empty.
type checksum struct {
	name string
	hash digest.Digest
}

// findChecksum returns the hash that a checksum file gives for a path. Its
// errors quote nothing of the file, which may be any page that a server sent.
func findChecksum(content []byte, wanted string) (digest.Digest, error) {
	all := readChecksums(scalar.Text(content))
	if len(all) == 0 {
		return "", image.Errorf(image.ErrCorrupt, "it holds no SHA-256, SHA-384 or SHA-512; check that it is the checksum file")
	}
	// A file about one thing often names it as the build did, or not at all.
	candidates := all
	if slices.ContainsFunc(all, func(c checksum) bool { return c.name != all[0].name }) {
		candidates = closestNames(all, wanted)
	}
	if len(candidates) == 0 {
		return "", image.Errorf(image.ErrNotFound, "none of its %d hashes is for %s; give the hash itself", len(all), path.Base(wanted))
	}
	best := slices.MinFunc(candidates, func(a, b checksum) int { return len(a.hash) - len(b.hash) }).hash
	if slices.ContainsFunc(candidates, func(c checksum) bool { return c.hash != best && len(c.hash) == len(best) }) {
		return "", image.Errorf(image.ErrInvalid, "it has several hashes for %s; give the hash itself", path.Base(wanted))
	}
	return best, nil
}

// closestNames keeps those whose names share the longest ending with the path,
// as linux/arm64/kubelet must be told from linux/amd64/kubelet.
func closestNames(all []checksum, wanted string) (closest []checksum) {
	longest := 1
	for _, candidate := range all {
		switch shared := sharedEnding(candidate.name, wanted); {
		case shared > longest:
			longest, closest = shared, []checksum{candidate}
		case shared == longest:
			closest = append(closest, candidate)
		}
	}
	return closest
}

func sharedEnding(a, b string) (components int) {
	for a != "" && b != "" {
		var lastA, lastB string
		a, lastA = path.Split(strings.TrimRight(a, "/"))
		b, lastB = path.Split(strings.TrimRight(b, "/"))
		if lastA != lastB {
			break
		}
		components++
	}
	return components
}

// readChecksums passes over lines that hold no hash, such as comments and a
// signature's armour.
func readChecksums(text string) (all []checksum) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		// Windows has backslashes in its paths, and sha256sum then begins the line with one.
		line = strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(line), `\`), `\`, "/")
		if !strings.HasPrefix(line, "#") {
			all = append(all, readLine(line)...)
		}
	}
	if len(all) > 0 {
		return all
	}
	// gpg --print-md writes "NAME:", then groups of digits on several lines.
	_, groups, _ := strings.Cut(text, ":")
	if hash, ok := ParseHash(strings.Join(strings.Fields(groups), "")); ok {
		return []checksum{{hash: hash}}
	}
	return nil
}

func readLine(line string) (found []checksum) {
	if tagged, ok := readTagged(line); ok {
		return tagged
	}
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil
	}
	// Get-FileHash puts the algorithm before the same form.
	if len(words) > 2 && slices.Contains([]string{"SHA256", "SHA384", "SHA512"}, words[0]) {
		line, words = strings.TrimSpace(line[len(words[0]):]), words[1:]
	}
	// sha256sum: "HASH  NAME", with * before a name that was read as binary.
	if hash, ok := ParseHash(words[0]); ok {
		name := strings.TrimPrefix(strings.TrimSpace(line[len(words[0]):]), "*")
		return []checksum{{name: name, hash: hash}}
	}
	// "NAME HASH", or "NAME: HASH".
	for _, word := range words[1:] {
		if hash, ok := ParseHash(word); ok {
			found = append(found, checksum{name: strings.TrimSuffix(words[0], ":"), hash: hash})
		}
	}
	return found
}

// readTagged reads BSD's "SHA256 (NAME) = HASH" and OpenSSL's "SHA2-256(NAME)= HASH".
// Such a line may be of another algorithm of the same length.
func readTagged(line string) (_ []checksum, isTagged bool) {
	tag, rest, _ := strings.Cut(line, "(")
	end := strings.LastIndexByte(rest, ')')
	if end < 0 {
		return nil, false
	}
	digits, isTagged := strings.CutPrefix(strings.TrimSpace(rest[end+1:]), "=")
	algorithm := strings.NewReplacer("sha2-", "sha", "-", "").Replace(strings.ToLower(strings.TrimSpace(tag)))
	if hash, ok := ParseHash(algorithm + "=" + strings.TrimSpace(digits)); ok && isTagged {
		return []checksum{{name: rest[:end], hash: hash}}, true
	}
	return nil, isTagged
}
