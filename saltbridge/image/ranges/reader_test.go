package ranges

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const (
	roundTrip      = 30 * time.Millisecond
	bytesPerSecond = 25_000_000
)

var content = sync.OnceValue(func() []byte {
	data := make([]byte, 24*PartSize+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

func transfer(bytes int) time.Duration { return time.Duration(bytes) * time.Second / bytesPerSecond }

// gauge counts the requests for parts.
type gauge struct {
	mu              sync.Mutex
	all, open, most int
}

func (g *gauge) add(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.all += max(change, 0)
	g.open += change
	g.most = max(g.most, g.open)
}

// remote is a file behind a simulated link.
type remote struct {
	parts *gauge
	near  bool
	link  Link
	// trouble, if set, comes before each part, and may fail it.
	trouble func(ctx context.Context, offset int64) error

	connected   bool
	connections int
	offset      int64
}

func (f *remote) Stream(ctx context.Context, p []byte, offset int64) (int, error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if !f.connected {
		f.connected, f.offset = true, offset
		f.connections++
	}
	if offset != f.offset {
		return 0, errors.New("the stream was moved without a Disconnect")
	}
	n := copy(p, content()[offset:])
	f.offset += int64(n)
	if !f.near {
		time.Sleep(transfer(n))
	}
	return n, nil
}

func (f *remote) Disconnect() { f.connected = false }

func (f *remote) Link() *Link { return &f.link }

func (f *remote) Ranges() Fetch {
	return func(ctx context.Context, p []byte, offset int64) error {
		f.parts.add(1)
		defer f.parts.add(-1)
		if f.trouble != nil {
			if err := f.trouble(ctx, offset); err != nil {
				return err
			}
		}
		time.Sleep(roundTrip + transfer(len(p)))
		copy(p, content()[offset:])
		return nil
	}
}

// readAll checks the content, and returns the simulated time that it took.
func readAll(t *testing.T, file *remote) time.Duration {
	start, left := time.Now(), content()
	reader := NewReader(t.Context(), file, int64(len(left)))
	defer reader.Close()
	for buffer := make([]byte, 300_000); ; {
		n, err := reader.Read(buffer)
		if !bytes.HasPrefix(left, buffer[:n]) {
			t.Errorf("wrong content %d bytes before the end", len(left))
			return 0
		}
		if left = left[n:]; err != nil {
			if !errors.Is(err, io.EOF) || len(left) > 0 {
				t.Errorf("got %v with %d bytes left", err, len(left))
			}
			return time.Since(start)
		}
	}
}

func simulate(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, test)
	if budget.taken != 0 || budget.bytes != 0 {
		t.Errorf("%d parts and %d bytes are still in the budget", budget.taken, budget.bytes)
	}
}

func TestAFarFileIsFetchedSideBySide(t *testing.T) {
	simulate(t, func(t *testing.T) {
		file := &remote{parts: &gauge{}}
		if took, alone := readAll(t, file), transfer(len(content())); took > alone/4 {
			t.Errorf("took %v, and one stream takes %v", took, alone)
		}
		if file.parts.most != MaxPartsPerFile || file.connections != 1 {
			t.Errorf("got %d parts at once and %d streams", file.parts.most, file.connections)
		}
	})
}

func TestTheNextFileFromAFarServerStartsSooner(t *testing.T) {
	simulate(t, func(t *testing.T) {
		file := &remote{parts: &gauge{}}
		first := readAll(t, file)
		if second := readAll(t, file); second > first-transfer(PartSize/2) {
			t.Errorf("took %v after %v", second, first)
		}
	})
}

func TestANearFileIsOneRequest(t *testing.T) {
	simulate(t, func(t *testing.T) {
		file := &remote{parts: &gauge{}, near: true}
		if readAll(t, file); file.parts.all != 0 {
			t.Errorf("got %d parts", file.parts.all)
		}
	})
}

func TestDownloadsShareOneBound(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var parts gauge
		var group sync.WaitGroup
		for range 6 {
			group.Go(func() { readAll(t, &remote{parts: &parts}) })
		}
		if group.Wait(); parts.most != MaxParts {
			t.Errorf("got %d parts at once, want %d", parts.most, MaxParts)
		}
	})
}

func TestPartsThatAreOfNoUseCostNoTimeAndFewRequests(t *testing.T) {
	for name, trouble := range map[string]func(context.Context, int64) error{
		"refused":        func(context.Context, int64) error { return errors.New("429") },
		"never answered": func(ctx context.Context, _ int64) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				file := &remote{parts: &gauge{}, trouble: trouble}
				if took, alone := readAll(t, file), transfer(len(content())); took > alone {
					t.Errorf("took %v, and one stream takes %v", took, alone)
				}
				if file.parts.all > 2*MaxPartsPerFile || file.connections != 1 {
					t.Errorf("got %d parts and %d streams", file.parts.all, file.connections)
				}
			})
		})
	}
}

func TestTheStreamFillsInForAFailedPart(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, func(t *testing.T) {
			file := &remote{parts: &gauge{}}
			file.trouble = func(_ context.Context, offset int64) error {
				random := rand.New(rand.NewPCG(seed, uint64(offset)))
				time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
				if random.IntN(6) == 0 {
					return errors.New("broken")
				}
				return nil
			}
			readAll(t, file)
		})
	}
}

func TestCloseInterruptsARead(t *testing.T) {
	simulate(t, func(t *testing.T) {
		file := &remote{parts: &gauge{}, trouble: func(ctx context.Context, offset int64) error {
			if offset > 5*PartSize {
				<-ctx.Done()
			}
			return ctx.Err()
		}}
		reader := NewReader(t.Context(), file, int64(len(content())))
		time.AfterFunc(time.Hour, func() { reader.Close() })
		if _, err := io.Copy(io.Discard, reader); !errors.Is(err, context.Canceled) || file.parts.open != 0 {
			t.Errorf("got %v with %d parts open", err, file.parts.open)
		}
	})
}
