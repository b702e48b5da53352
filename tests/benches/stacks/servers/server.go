// Each request computes for about 25 ms, on one core that the runtime shares between them.
package main

import (
	"crypto/sha256"
	"log"
	"net/http"
	"runtime"
	"time"
)

func hash(rounds int) (sum [32]byte) {
	for i := 0; i < rounds; i++ {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}

func main() {
	runtime.GOMAXPROCS(1)
	began := time.Now()
	hash(1_000_000)
	rounds := int(1_000_000 * 0.025 / time.Since(began).Seconds())
	log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		sum := hash(rounds)
		w.Write(sum[:])
	})))
}
