package cli

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// name shows a value whole, so that it can be copied into another command.
func name(key string) func(row) string {
	return func(values row) string { return asName(textOf(values[key])) }
}

func message(key string) func(row) string {
	const widest = 100
	return func(values row) string { return oneLine(textOf(values[key]), widest) }
}

func shortDigest(key string) func(row) string {
	return func(values row) string {
		_, hex, _ := strings.Cut(textOf(values[key]), ":")
		return asName(fmt.Sprintf("%.12s", hex))
	}
}

func age(key string) func(row) string {
	return func(values row) string {
		moment, err := time.Parse(time.RFC3339, textOf(values[key]))
		if err != nil {
			return ""
		}
		return strings.ToLower(units.HumanDuration(time.Since(moment))) + " ago"
	}
}

func duration(key string) func(row) string {
	return func(values row) string {
		seconds, ok := numberOf(values[key])
		switch {
		case !ok:
			return ""
		case seconds < 10:
			return fmt.Sprintf("%.1fs", seconds)
		}
		return (time.Duration(seconds) * time.Second).String()
	}
}

func size(key string) func(row) string {
	return func(values row) string {
		count, ok := numberOf(values[key])
		if !ok {
			return ""
		}
		return units.CustomSize("%.4g %s", count, 1024, []string{"B", "KiB", "MiB", "GiB", "TiB"})
	}
}

// nodeStatus uses kubectl's words.
func nodeStatus(values row) string {
	status := "NotReady"
	if values["ready"] == true {
		status = "Ready"
	}
	if values["unschedulable"] == true {
		status += ",SchedulingDisabled"
	}
	return status
}

func textOf(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = textOf(item)
		}
		return strings.Join(items, ",")
	}
	return fmt.Sprint(value)
}

// numberOf takes whichever type of number the wire has chosen.
func numberOf(value any) (float64, bool) {
	number, float := reflect.ValueOf(value), reflect.TypeFor[float64]()
	if value == nil || !number.CanConvert(float) {
		return 0, false
	}
	return number.Convert(float).Float(), true
}
