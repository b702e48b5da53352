// Go's client and server. `clients.rs` and `servers.rs` describe what they do.
//
// Usage: peer client CONTROL_PORT | peer server PORT ASKING_PORT BACKEND_PORT
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func trust(file string) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(must(os.ReadFile(file)))
	return pool
}

func identity(name string) []tls.Certificate {
	if name == "nobody" {
		return nil
	}
	return []tls.Certificate{must(tls.LoadX509KeyPair(name+".pem", name+".key"))}
}

var versions = map[string]uint16{"TLSv1.2": tls.VersionTLS12, "TLSv1.3": tls.VersionTLS13}

type cell struct {
	server string
	config *tls.Config
	conn   *tls.Conn
}

func (c *cell) obey(order string) (string, error) {
	switch order {
	case "open":
		c.config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		return c.open()
	case "resume":
		return c.open()
	case "close":
		return "closed", c.conn.Close()
	}
	began := time.Now()
	if _, err := fmt.Fprintf(c.conn, "GET %s HTTP/1.1\r\nHost: site.test\r\n\r\n", order); err != nil {
		return "", err
	}
	reply, err := bufio.NewReader(c.conn).ReadString('>')
	body := reply[strings.LastIndex(reply, "\n")+1:]
	return fmt.Sprint(time.Since(began).Nanoseconds(), " ", body), err
}

func (c *cell) open() (answer string, err error) {
	if c.conn, err = tls.Dial("tcp", c.server, c.config); err != nil {
		return "", err
	}
	state := c.conn.ConnectionState()
	for name, version := range versions {
		if version == state.Version {
			answer = name
		}
	}
	if state.DidResume {
		return answer + " resumed", nil
	}
	return answer + " full", nil
}

func takeOrders(control net.Conn) {
	lines := bufio.NewScanner(control)
	lines.Scan()
	words := strings.Fields(lines.Text())
	c := cell{server: net.JoinHostPort(words[0], words[1]), config: &tls.Config{
		ServerName:   "site.test",
		RootCAs:      trust("site.pem"),
		MinVersion:   versions[words[2]],
		MaxVersion:   versions[words[2]],
		Certificates: identity(words[3]),
		NextProtos:   strings.Split(words[4], ","),
	}}
	for lines.Scan() {
		answer, err := c.obey(lines.Text())
		if err != nil {
			answer = "failed: " + err.Error()
		}
		fmt.Fprintln(control, answer)
	}
}

func answer(reply http.ResponseWriter, request *http.Request) {
	time.Sleep(time.Duration(must(strconv.Atoi(request.URL.Path[1:]))) * time.Millisecond)
	client := request.Header.Get("Client")
	if request.TLS != nil && len(request.TLS.PeerCertificates) > 0 {
		client = request.TLS.PeerCertificates[0].Subject.String()
	}
	io.WriteString(reply, "<"+client+">")
}

func serve(port string, asks tls.ClientAuthType) {
	config := &tls.Config{Certificates: identity("site"), ClientAuth: asks, ClientCAs: trust("clients.pem")}
	server := http.Server{Addr: "0.0.0.0:" + port, TLSConfig: config, ErrorLog: log.New(io.Discard, "", 0)}
	log.Fatal(server.ListenAndServeTLS("", ""))
}

func main() {
	if os.Args[1] == "server" {
		http.HandleFunc("/", answer)
		go serve(os.Args[2], tls.NoClientCert)
		go serve(os.Args[3], tls.VerifyClientCertIfGiven)
		log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[4], nil))
	}
	listener := must(net.Listen("tcp", "127.0.0.1:"+os.Args[2]))
	for {
		go takeOrders(must(listener.Accept()))
	}
}
