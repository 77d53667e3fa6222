// Command unpack does only the computing that reading gzip layers takes: it
// hashes each, inflates it and hashes the result. It prints the seconds of CPU.
//
// Usage: unpack LAYER...
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"os"
	"syscall"
	"time"

	"saltbridge/saltbridge/image/gunzip"
)

func main() {
	for _, path := range os.Args[1:] {
		layer, err := os.Open(path)
		if err == nil {
			_, err = io.Copy(sha256.New(), gunzip.NewReader(io.TeeReader(layer, sha256.New())))
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	fmt.Println(time.Duration(usage.Utime.Nano()).Seconds())
}
