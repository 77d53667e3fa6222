package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Cache holds the keys that bound the cache.
type Cache struct {
	CacheSize Size `arg:"cache_size" default:"10GiB" help:"How much the cache of layers and files may hold, as in 500MiB or 10G. What a running call uses is never evicted."`
}

// Size is a number of bytes.
type Size int64

var sizePattern = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?(?:e\+[0-9]+)?) *(?:([kmgt])(i?))?(b?)$`)

// ArgType implements op.Custom.
func (*Size) ArgType() string { return "size" }

// DecodeArg reads bytes, or a number with a unit. KB, MB, GB and TB are powers
// of 1000; K, Ki, KiB and their like are powers of 1024.
func (s *Size) DecodeArg(value any) error {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(fmt.Sprint(value))))
	if match == nil {
		return fmt.Errorf("want bytes or a size such as 10GiB, got %q", fmt.Sprint(value))
	}
	number, unit, base := match[1], match[2], 1024.0
	if match[3] == "" && match[4] == "b" {
		base = 1000
	}
	bytes, err := strconv.ParseFloat(number, 64)
	if unit != "" {
		bytes *= math.Pow(base, float64(strings.Index("kmgt", unit)+1))
	}
	if err != nil || bytes >= 1<<62 {
		return fmt.Errorf("the size %v is too large", value)
	}
	*s = Size(bytes)
	return nil
}
