// Command link stands in for a distant network where the kernel has no netem.
// It relays TCP connections, and gives each a round trip and a rate of its own.
// It does not imitate slow start or loss.
//
// Usage: link LISTEN TARGET ROUND_TRIP BYTES_PER_SECOND
package main

import (
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

const (
	chunkSize = 128 << 10
	// chunksInFlight is TCP's window. It holds more than a round trip's worth.
	chunksInFlight = 24
)

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

type link struct {
	roundTrip      time.Duration
	bytesPerSecond int
}

type chunk struct {
	buffer  *[chunkSize]byte
	size    int
	arrival time.Time
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: link LISTEN TARGET ROUND_TRIP BYTES_PER_SECOND")
	}
	l := link{must(time.ParseDuration(os.Args[3])), must(strconv.Atoi(os.Args[4]))}
	listener := must(net.Listen("tcp", os.Args[1]))
	for {
		go l.relay(must(listener.Accept()).(*net.TCPConn), os.Args[2])
	}
}

func (l link) relay(client *net.TCPConn, target string) {
	defer client.Close()
	time.Sleep(l.roundTrip) // TCP's handshake
	server := must(net.Dial("tcp", target)).(*net.TCPConn)
	defer server.Close()
	var directions sync.WaitGroup
	directions.Go(func() { l.carry(server, client) })
	directions.Go(func() { l.carry(client, server) })
	directions.Wait()
}

func (l link) carry(to, from *net.TCPConn) {
	inFlight := make(chan chunk, chunksInFlight)
	go l.send(inFlight, from)
	for next := range inFlight {
		time.Sleep(time.Until(next.arrival))
		if _, err := to.Write(next.buffer[:next.size]); err != nil {
			from.Close()
		}
		buffers.Put(next.buffer)
	}
	_ = to.CloseWrite() // The peer may be gone.
}

// send says when each chunk arrives. A connection saves up no rate while it is idle.
func (l link) send(inFlight chan<- chunk, from io.Reader) {
	defer close(inFlight)
	var busyUntil time.Time
	for {
		buffer := buffers.Get().(*[chunkSize]byte)
		size, err := from.Read(buffer[:])
		if err != nil {
			return
		}
		if now := time.Now(); now.After(busyUntil) {
			busyUntil = now
		}
		busyUntil = busyUntil.Add(time.Duration(size) * time.Second / time.Duration(l.bytesPerSecond))
		inFlight <- chunk{buffer, size, busyUntil.Add(l.roundTrip / 2)}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
