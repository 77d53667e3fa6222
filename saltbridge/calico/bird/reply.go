package bird

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"regexp"
)

// Reply codes, from BIRD's doc/reply_codes.
const (
	codeDone     = "0000"
	codeGreeting = "0001"
	codeProtocol = "1002"
)

// maxReply is room for about 100,000 protocols.
const maxReply = 8 << 20

type line struct{ code, text string }

var codedLine = regexp.MustCompile(`^(\d{4})(?:([- ])(.*))?$`)

func newScanner(r io.Reader) *bufio.Scanner {
	return bufio.NewScanner(io.LimitReader(r, maxReply))
}

// readReply reads up to a reply's last line, which must have the given code:
// a reply that was cut short could hide a peer that is down.
func readReply(input *bufio.Scanner, lastCode string) ([]line, error) {
	var lines []line
	for input.Scan() {
		text := input.Text()
		match := codedLine.FindStringSubmatch(text)
		switch {
		case match != nil && match[1] >= "8000":
			return nil, fmt.Errorf("BIRD answered with the error %.200q", text)
		case match != nil && match[2] == "-":
			lines = append(lines, line{match[1], match[3]})
		case match != nil && match[1] == lastCode:
			return append(lines, line{match[1], match[3]}), nil
		case text != "" && text[0] == '+':
			// An asynchronous message is no part of the reply.
		case text != "" && text[0] == ' ' && len(lines) > 0:
			lines = append(lines, line{lines[len(lines)-1].code, text[1:]})
		default:
			return nil, fmt.Errorf("the reply has the unexpected line %.200q", text)
		}
	}
	return nil, fmt.Errorf("the reply is incomplete: %w", cmp.Or(input.Err(), io.ErrUnexpectedEOF))
}
