// An ordinary HTTP service, and a client that loads it.
//
//	service serve [DOWNSTREAM]   answers after a little work, and after asking DOWNSTREAM
//	service work MILLISECONDS    answers after computing for that long
//	service delay MILLISECONDS   answers after that long
//	service load ADDRESS RATE    sends RATE requests a second, for at most five minutes
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

var client = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}, Timeout: 10 * time.Second}

func get(address string) {
	if response, err := client.Get("http://" + address); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func listen(answer func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		answer()
		fmt.Fprintf(w, "%x\n", sha256.Sum256(make([]byte, 16<<10)))
	})))
}

func number(text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// The quickest of many tries, since others may be using the CPU.
func hashesPerMillisecond(block []byte) float64 {
	best := time.Hour
	for try := 0; try < 200; try++ {
		start := time.Now()
		sha256.Sum256(block)
		if took := time.Since(start); took < best {
			best = took
		}
	}
	return float64(time.Millisecond) / float64(best)
}

// Requests come at random, as from many users, and don't wait for each other.
func load(address string, rate float64) {
	next := time.Now()
	for end := next.Add(5 * time.Minute); next.Before(end); {
		next = next.Add(time.Duration(rand.ExpFloat64() / rate * float64(time.Second)))
		time.Sleep(time.Until(next))
		go get(address)
	}
}

func main() {
	switch args := os.Args[1:]; args[0] {
	case "serve":
		listen(func() {
			for _, downstream := range args[1:] {
				get(downstream)
			}
		})
	case "delay":
		listen(func() { time.Sleep(time.Duration(number(args[1])) * time.Millisecond) })
	case "work":
		block := make([]byte, 64<<10)
		hashes := int(number(args[1]) * hashesPerMillisecond(block))
		listen(func() {
			for done := 0; done < hashes; done++ {
				sha256.Sum256(block)
			}
		})
	case "load":
		load(args[1], number(args[2]))
	}
}
