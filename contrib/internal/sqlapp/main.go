// Command sqlapp is the tests' SQLite application. POST /add commits a row and
// answers with its number; GET / checks the database and counts the rows.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	_ "modernc.org/sqlite"
)

func main() {
	db, err := sql.Open("sqlite", os.Getenv("DB")+"?_pragma=journal_mode(wal)&_pragma=wal_autocheckpoint(20)")
	if err == nil {
		db.SetMaxOpenConns(1)
		_, err = db.ExecContext(context.Background(), "create table if not exists rows (id integer primary key, body blob)")
	}
	if err != nil {
		log.Fatal(err)
	}
	for pattern, query := range map[string]string{
		"POST /add": "insert into rows (body) values (randomblob(2000)) returning id",
		"GET /":     "select (select * from pragma_integrity_check) || ' ' || count(*) from rows",
	} {
		http.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			var answer string
			if err := db.QueryRowContext(context.Background(), query).Scan(&answer); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
			fmt.Fprint(w, answer)
		})
	}
	server := &http.Server{Addr: os.Getenv("HOST") + ":" + os.Getenv("PORT"), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
