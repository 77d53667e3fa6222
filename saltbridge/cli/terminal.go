package cli

import (
	"strconv"
	"strings"
	"unicode"
)

var (
	spellOutBreaks = strings.NewReplacer("\n", `\n`, "\t", `\t`)
	foldBreaks     = strings.NewReplacer("\n", " ", "\t", " ")
)

// asText spells out whatever could steer a terminal or reorder its line, since
// names and output come from images, clusters and containers.
func asText(text string) string {
	var out strings.Builder
	for _, r := range text {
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
	return spellOutBreaks.Replace(asText(name))
}

// oneLine folds a message into a line of at most width characters.
func oneLine(message string, width int) string {
	runes := []rune(asText(foldBreaks.Replace(message)))
	if len(runes) > width {
		return string(runes[:max(0, width-1)]) + "…"
	}
	return string(runes)
}
