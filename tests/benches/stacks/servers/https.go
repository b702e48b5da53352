// Ends TLS and HTTP/2 itself. Five requests at a time sleep for the query's milliseconds.
package main

import (
	"log"
	"net/http"
	"strconv"
	"time"
)

func main() {
	workers := make(chan struct{}, 5)
	log.Fatal(http.ListenAndServeTLS(":443", "site.pem", "site.key", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		milliseconds, _ := strconv.Atoi(r.URL.RawQuery)
		workers <- struct{}{}
		time.Sleep(time.Duration(milliseconds) * time.Millisecond)
		<-workers
		w.Write([]byte("ok"))
	})))
}
