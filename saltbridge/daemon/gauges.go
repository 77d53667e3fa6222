package daemon

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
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

	// mu keeps scrapes, which anyone may ask for, from reading side by side.
	mu sync.Mutex
	// The last reading also serves the scrapes that waited for it.
	readAt  time.Time
	reading float64
	err     error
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

func (c *gaugeCollector) read() (float64, error) {
	asked := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readAt.After(asked) {
		return c.reading, c.err
	}
	ctx, cancel := context.WithTimeout(context.Background(), gaugeTime)
	defer cancel()
	reading, err := c.Read(ctx)
	if err != nil && c.err == nil {
		c.log.Warn("cannot read a gauge", "gauge", c.Name, "error", err)
	}
	c.readAt, c.reading, c.err = time.Now(), reading, err
	return reading, err
}
