// An ordinary HTTP service, and a client that loads it.
//
//	service serve [STEP...]      answers after a little work, and after each STEP
//	service work MILLISECONDS    answers after computing for that long
//	service delay MILLISECONDS   answers after that long
//	service load ADDRESS RATE    sends RATE requests a second, for at most five minutes
//
// A STEP is an address to ask, or one of:
//
//	fresh=ADDRESS   asks on a new connection
//	ask=FILE        asks the address that FILE holds, if there is one
//	watch=ADDRESS   asks again and again, in the background
//	sleep=FILE      sleeps for the seconds that FILE holds
//	run=FILE        has the command sleep do that
//	postgres=PATH   runs a query at that socket
//
// It listens at $LISTEN, or on a free port.
package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

var client = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}, Timeout: 10 * time.Second}

var freshClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}

func get(client *http.Client, address string) {
	if response, err := client.Get("http://" + address); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func listen(answer func()) {
	address := os.Getenv("LISTEN")
	if address == "" {
		address = "127.0.0.1:0"
	}
	listener, err := net.Listen("tcp", address)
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
		go get(&client, address)
	}
}

// Sends one of Postgres's messages, and reads until the server is ready for another.
func converse(connection net.Conn, kind string, body string) {
	length := binary.BigEndian.AppendUint32(nil, uint32(len(body)+4))
	fmt.Fprintf(connection, "%s%s%s", kind, length, body)
	for head := make([]byte, 5); head[0] != 'Z'; {
		if _, err := io.ReadFull(connection, head); err != nil {
			log.Fatal(err)
		}
		_, _ = io.CopyN(io.Discard, connection, int64(binary.BigEndian.Uint32(head[1:])-4))
	}
}

// Its requests share a pool of connections.
func postgres(path string) func() {
	pool := make(chan net.Conn, 8)
	for len(pool) < cap(pool) {
		connection, err := net.Dial("unix", path)
		if err != nil {
			log.Fatal(err)
		}
		converse(connection, "", "\x00\x03\x00\x00user\x00postgres\x00\x00")
		pool <- connection
	}
	return func() {
		connection := <-pool
		converse(connection, "Q", "SELECT sum(n) FROM generate_series(1, 20000) n\x00")
		pool <- connection
	}
}

func step(text string) func() {
	kind, argument, _ := strings.Cut(text, "=")
	seconds := func() string {
		content, _ := os.ReadFile(argument)
		return "0" + string(content)
	}
	switch kind {
	case "fresh":
		return func() { get(&freshClient, argument) }
	case "ask":
		return func() {
			if address, err := os.ReadFile(argument); err == nil {
				get(&client, string(address))
			}
		}
	case "watch":
		go func() {
			for {
				get(&client, argument)
			}
		}()
		return func() {}
	case "sleep":
		return func() { time.Sleep(time.Duration(number(seconds()) * float64(time.Second))) }
	case "run":
		return func() { _, _ = exec.Command("sleep", seconds()).Output() }
	case "postgres":
		return postgres(argument)
	}
	return func() { get(&client, text) }
}

func main() {
	switch args := os.Args[1:]; args[0] {
	case "serve":
		var steps []func()
		for _, text := range args[1:] {
			steps = append(steps, step(text))
		}
		listen(func() {
			for _, do := range steps {
				do()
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
