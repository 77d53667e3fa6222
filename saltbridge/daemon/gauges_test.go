package daemon

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAGaugeThatHangsHoldsUpNoScrapeAndIsReadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int32
		mended := make(chan struct{})
		collector := newGaugeCollector(Gauge{Name: "hung", Read: func(context.Context) (float64, error) {
			reads.Add(1)
			<-mended
			return 7, nil
		}}, slog.New(slog.DiscardHandler))
		for range 3 {
			began := time.Now()
			if _, err := collector.read(); err == nil || time.Since(began) != gaugeTime || reads.Load() != 1 {
				t.Errorf("got %v after %v and %d reads", err, time.Since(began), reads.Load())
			}
		}
		close(mended)
		if reading, err := collector.read(); reading != 7 || err != nil {
			t.Errorf("got %v, %v", reading, err)
		}
	})
}
