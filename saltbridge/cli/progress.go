package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"saltbridge/saltbridge/op"
)

const eraseLine = "\r\x1b[K"

// progressBar redraws one line of a terminal, and is silent anywhere else.
type progressBar struct {
	terminal *os.File
	drawn    bool
}

func newProgressBar(out io.Writer) *progressBar {
	if os.Getenv("TERM") == "dumb" {
		return &progressBar{}
	}
	return &progressBar{terminal: terminalOf(out)}
}

func (b *progressBar) show(progress op.Progress) {
	if b.terminal == nil {
		return
	}
	width, _, err := term.GetSize(int(b.terminal.Fd()))
	if err != nil || width == 0 {
		width = 80
	}
	fmt.Fprint(b.terminal, eraseLine, oneLine(progressLine(progress), width-1))
	b.drawn = true
}

func (b *progressBar) clear() {
	if b.drawn {
		fmt.Fprint(b.terminal, eraseLine)
		b.drawn = false
	}
}

func progressLine(progress op.Progress) string {
	const cells = 20
	amount := func(count int64) string { return fmt.Sprint(count) }
	unit := progress.Unit
	if unit == "bytes" {
		amount, unit = func(count int64) string { return fmt.Sprintf("%.1f", float64(count)/(1<<20)) }, "MiB"
	}
	switch {
	case progress.Total > 0:
		filled := int(cells * max(0, min(1, float64(progress.Done)/float64(progress.Total))))
		bar := strings.Repeat("#", filled) + strings.Repeat("-", cells-filled)
		return fmt.Sprintf("[%s] %s/%s %s  %s", bar, amount(progress.Done), amount(progress.Total), unit, progress.Message)
	case progress.Done > 0:
		return fmt.Sprintf("%s %s  %s", amount(progress.Done), unit, progress.Message)
	}
	return progress.Message
}
