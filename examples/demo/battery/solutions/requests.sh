sed 's/^/- /' inbox/*.txt > todo.md
rm inbox/*.txt
