package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"saltbridge/saltbridge/job"
)

// ServeMetrics offers Prometheus metrics at address until stop is called. It
// must be called before the engine's first job.
func ServeMetrics(address string, engine *job.Engine, gauges []Gauge, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w", err)
	}
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "saltbridge_calls_total", Help: "Finished calls, by function and by outcome: changed, unchanged, or the failure's code.",
	}, []string{"function", "outcome"})
	seconds := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "saltbridge_call_seconds", Help: "How long calls took, queueing included.", Buckets: prometheus.ExponentialBuckets(0.005, 4, 10),
	}, []string{"function"})
	running := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "saltbridge_calls_running", Help: "Calls that are queued or running.",
	}, func() float64 { return float64(engine.Running()) })
	oldest := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "saltbridge_oldest_job_seconds", Help: "How long ago the oldest job that is queued or running began; 0 without one.",
	}, func() float64 {
		if began := engine.OldestStart(); !began.IsZero() {
			return time.Since(began).Seconds()
		}
		return 0
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(calls, seconds, running, oldest, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, gauge := range gauges {
		registry.MustRegister(newGaugeCollector(gauge, log))
	}

	engine.Observe = func(function string, outcome job.Outcome, took time.Duration) {
		label := "unchanged"
		if outcome.Result != nil && len(outcome.Changes) > 0 {
			label = "changed"
		}
		calls.WithLabelValues(function, cmp.Or(string(outcome.Code), label)).Inc()
		seconds.WithLabelValues(function).Observe(took.Seconds())
	}

	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("cannot serve metrics", "error", err)
		}
	}()
	log.Info("serving metrics", "address", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}
