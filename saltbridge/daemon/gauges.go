package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"
)

// gaugeTime is below the ten seconds that Prometheus gives a scrape.
const gaugeTime = 8 * time.Second

// Gauge is a metric that is read from the host at each scrape.
type Gauge struct {
	Name, Help string
	Read       func(context.Context) (float64, error)
}

// gaugeCollector leaves out a gauge that cannot be read, and says so in another.
type gaugeCollector struct {
	Gauge
	log             *slog.Logger
	value, readable *prometheus.Desc

	// readings lets the scrapes, which anyone may ask for, share the one in progress.
	readings singleflight.Group
	failing  atomic.Bool
}

func newGaugeCollector(gauge Gauge, log *slog.Logger) *gaugeCollector {
	return &gaugeCollector{
		Gauge: gauge, log: log, value: prometheus.NewDesc(gauge.Name, gauge.Help, nil, nil),
		readable: prometheus.NewDesc("saltbridge_gauge_readable", "Whether this scrape could read the gauge.",
			nil, prometheus.Labels{"gauge": gauge.Name}),
	}
}

func (c *gaugeCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- c.value
	descriptions <- c.readable
}

func (c *gaugeCollector) Collect(metrics chan<- prometheus.Metric) {
	readable := 0.0
	if reading, err := c.read(); err == nil {
		readable = 1
		metrics <- prometheus.MustNewConstMetric(c.value, prometheus.GaugeValue, reading)
	}
	metrics <- prometheus.MustNewConstMetric(c.readable, prometheus.GaugeValue, readable)
}

// read gives up even on a reading that cannot be interrupted, as on a mount that hangs.
func (c *gaugeCollector) read() (reading float64, err error) {
	answers := c.readings.DoChan(c.Name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), gaugeTime)
		defer cancel()
		return c.Read(ctx)
	})
	select {
	case answer := <-answers:
		reading, _ = answer.Val.(float64)
		err = answer.Err
	case <-time.After(gaugeTime):
		err = fmt.Errorf("it took more than %v; look for a filesystem that hangs", gaugeTime)
	}
	if wasFailing := c.failing.Swap(err != nil); err != nil && !wasFailing {
		c.log.Warn("cannot read a gauge", "gauge", c.Name, "error", err)
	}
	return reading, err
}
