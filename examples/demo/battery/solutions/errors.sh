cat > errors.sh <<'END'
awk '$3 >= 500 { n++ } END { print n + 0 }' "$1"
END
