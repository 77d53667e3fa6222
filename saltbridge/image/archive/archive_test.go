package archive

import (
	"errors"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"golang.org/x/text/encoding/unicode"

	"saltbridge/saltbridge/image"
)

const wantedPath = "/v1/linux/amd64/tool.tar.gz"

var (
	right, wrong = digest.FromString("right"), digest.FromString("wrong")
	long         = digest.SHA512.FromString("right")
	hashes       = strings.NewReplacer("RIGHT", right.Encoded(), "WRONG", wrong.Encoded(), "LONG", long.Encoded(),
		"UPPER", strings.ToUpper(right.Encoded()), "MD5SUM", strings.Repeat("a", 32))
)

func TestChecksumFilesAsProjectsPublishThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(hashes.Replace("UPPER  tool.tar.gz\r\n"))
	for form, text := range map[string]string{
		"the hash alone":     "RIGHT",
		"with its algorithm": "sha256:RIGHT\n",
		"sha256sum":          "WRONG  tool.tar.gz.sig\nRIGHT  tool.tar.gz\nWRONG  other-tool.tar.gz\n",
		"binary mode":        "WRONG *tool.zip\nRIGHT *tool.tar.gz\n",
		"one space, a tab":   "WRONG tool.zip\nRIGHT\t./tool.tar.gz",
		"the build's folder": "RIGHT  /home/runner/dist/tool.tar.gz\nWRONG  /home/runner/dist/tool.zip\n",
		"from a pipe":        "RIGHT  -\n",
		"by platform":        "WRONG  linux/arm64/tool.tar.gz\nRIGHT  linux/amd64/tool.tar.gz\n",
		"BSD":                "SHA256 (tool.zip) = WRONG\nSHA256 (tool.tar.gz) = RIGHT\n",
		"OpenSSL":            "SHA2-256(tool.tar.gz)= RIGHT\nSHA256(tool.zip)= WRONG\n",
		"several algorithms": "MD5 (tool.tar.gz) = MD5SUM\nSHA3-256 (tool.tar.gz) = WRONG\nSHA512 (tool.tar.gz) = LONG\nSHA256 (tool.tar.gz) = RIGHT\n",
		"the name first":     "tool.zip: WRONG\ntool.tar.gz: RIGHT\n",
		"signed": "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# tool.tar.gz: WRONG\nRIGHT  tool.tar.gz\nWRONG  tool.zip\n" +
			"-----BEGIN PGP SIGNATURE-----\n\niQEz\n-----END PGP SIGNATURE-----\n",
		"gpg":            "tool.tar.gz: " + right.Encoded()[:8] + " " + right.Encoded()[8:32] + "\n    " + right.Encoded()[32:] + "\n",
		"Notepad":        "\ufeffUPPER  tool.tar.gz\r\nWRONG  tool.zip\r\n",
		"PowerShell":     utf16,
		"old Mac":        "WRONG  tool.zip\rRIGHT  tool.tar.gz\r",
		"Windows' paths": "WRONG *dist\\tool.zip\r\n\\RIGHT *dist\\\\tool.tar.gz\r\n",
		"Get-FileHash":   "\r\nAlgorithm  Hash  Path\r\n---------  ----  ----\r\nSHA256  WRONG  C:\\a b\\tool.zip\r\nSHA256  UPPER  C:\\a b\\tool.tar.gz\r\n",
		"certutil":       "SHA256 hash of tool.tar.gz:\r\nRIGHT\r\nCertUtil: -hashfile command completed successfully.\r\n",
	} {
		if got, err := findChecksum([]byte(hashes.Replace(text)), wantedPath); got != right {
			t.Errorf("%s: got %s, %v", form, got, err)
		}
	}
	if got, err := findChecksum([]byte(hashes.Replace("LONG  tool.tar.gz")), wantedPath); got != long {
		t.Errorf("SHA-512: got %s, %v", got, err)
	}
}

func TestChecksumFilesThatDoNotSay(t *testing.T) {
	for text, kind := range map[string]error{
		"":                                      image.ErrCorrupt,
		"<html>planted</html>":                  image.ErrCorrupt,
		"MD5SUM  tool.tar.gz":                   image.ErrCorrupt,
		"WRONG  planted\nWRONG  my-tool.tar.gz": image.ErrNotFound,
		"WRONG  a/tool.tar.gz\nRIGHT  b/tool.tar.gz": image.ErrInvalid,
	} {
		if _, err := findChecksum([]byte(hashes.Replace(text)), wantedPath); !errors.Is(err, kind) || strings.Contains(err.Error(), "planted") {
			t.Errorf("%q: got %v, want %v", text, err, kind)
		}
	}
}

func TestLocationsShowNoSecret(t *testing.T) {
	for text, shown := range map[string]string{
		"https://me:planted@example.org/a.tgz":                     "https://example.org/a.tgz",
		"HTTPS://planted@example.org:8443/a%20b?t=planted#planted": "https://example.org:8443/a%20b",
		"https://me:pl@nted@example.org/a":                         "https://example.org/a",
		"http://mirror:8080/@scope/a.tgz":                          "http://mirror:8080/@scope/a.tgz",
		"https://example.org/tool@1.2/a.tgz":                       "https://example.org/tool@1.2/a.tgz",
		"file:///srv/a%20b.tgz":                                    "/srv/a b.tgz",
		"salt://a.tgz?copy=/var/cache/a.tgz":                       "salt://a.tgz",
		// These are refused.
		"https://me:pla/nted@example.org/a":        "",
		"https://me:12/planted@example.org/a":      "",
		"https://my.name:12/planted@example.org/a": "",
		"https://pla/nted@example.org/a":           "",
		"https://me:planted%@example.org/a":        "",
		"ftp://me:planted@example.org/a":           "",
		"me:planted@example.org/a":                 "",
		"salt://a.tgz":                             "",
	} {
		location, err := ParseLocation(text)
		if location.String() != shown || (err == nil) != (shown != "") || err != nil && strings.Contains(err.Error(), "nted") {
			t.Errorf("%s: got %q, %v; want %q", text, location, err, shown)
		}
	}
}

func TestAKeyOutlastsItsCredentialsOnly(t *testing.T) {
	key := func(text string) string {
		location, err := ParseLocation(text)
		if err != nil {
			t.Fatal(err)
		}
		return location.Key()
	}
	first := key("https://a:1@example.org/get?version=1&X-Amz-Date=1&X-Amz-Signature=1")
	if key("https://example.org/get?version=1&private_token=2") != first || key("https://example.org/get?version=2") == first {
		t.Error("want a key that follows the version, and not the credentials")
	}
}
