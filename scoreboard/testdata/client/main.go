// Client gives real software a steady load: requests to 127.0.0.1:$PORT, or lines on its own output.
//
//	client KIND QUIET BUSY
//
// QUIET and BUSY are the requests per second under each $LOAD. It ends after $TIME_LIMIT seconds.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"time"
)

const ticksPerSecond = 100

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		log.Fatal(err)
	}
	return n
}

// connect throws the server's replies away.
func connect() net.Conn {
	connection := dial()
	go io.Copy(io.Discard, connection)
	return connection
}

// ask sends a request on a connection of its own, and waits for the server to close that.
func ask(request string) {
	connection := dial()
	defer connection.Close()
	fmt.Fprint(connection, request)
	io.Copy(io.Discard, connection)
}

// dial waits for the server to start.
func dial() net.Conn {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		connection, err := net.Dial("tcp", "127.0.0.1:"+os.Getenv("PORT"))
		if err == nil {
			return connection
		}
		if time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
}

func main() {
	if len(os.Args) != 4 || kinds[os.Args[1]].request == nil {
		log.Fatal("usage: client KIND QUIET BUSY")
	}
	kind, quietRate := kinds[os.Args[1]], number(os.Args[2])
	rate := quietRate
	if os.Getenv("LOAD") != "quiet" {
		rate = number(os.Args[3])
	}
	var destination io.WriteCloser = os.Stdout
	if !kind.toOutput && !kind.oneEach {
		destination = connect()
	}
	requests := bufio.NewWriterSize(destination, 1<<16)
	for i := range kind.warmUp {
		fmt.Fprint(requests, kind.request(i))
	}

	sent, ticker := 0, time.NewTicker(time.Second/ticksPerSecond)
	for tick := 1; tick <= number(os.Getenv("TIME_LIMIT"))*ticksPerSecond; tick++ {
		<-ticker.C
		if kind.reconnects && tick%ticksPerSecond == 0 {
			destination.Close()
			destination = connect()
			requests.Reset(destination)
		}
		for first := sent; sent < tick*rate/ticksPerSecond; sent++ {
			if kind.oneEach {
				ask(kind.request(sent))
			} else if kind.harmless != "" && sent-first >= quietRate/ticksPerSecond {
				fmt.Fprint(requests, kind.harmless)
			} else {
				fmt.Fprint(requests, kind.request(sent))
			}
		}
		if err := requests.Flush(); err != nil {
			log.Fatal(err)
		}
	}
}
