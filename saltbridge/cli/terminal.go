package cli

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

var (
	spellOutBreaks = strings.NewReplacer("\r", `\r`, "\n", `\n`, "\t", `\t`)
	foldBreaks     = strings.NewReplacer("\r\n", " ", "\n", " ", "\t", " ")
)

// terminalOf returns nil for what is not a terminal.
func terminalOf(out io.Writer) *os.File {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

// asText spells out whatever could steer a terminal or reorder its line, since
// names and output come from images, clusters and containers.
func asText(text string) string {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// asName is asText for what must stay one cell of one line.
func asName(name string) string {
	return asText(spellOutBreaks.Replace(name))
}

// oneLine folds a message into a line of at most width characters.
func oneLine(message string, width int) string {
	runes := []rune(asText(foldBreaks.Replace(message)))
	if len(runes) > width {
		return string(runes[:max(0, width-1)]) + "…"
	}
	return string(runes)
}
