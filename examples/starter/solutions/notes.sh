echo SQLite > answer.txt
