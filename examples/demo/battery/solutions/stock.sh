awk -F, 'NR > 1 && $2 < 7 * $3 { print $1 }' stock.csv | sort > order.txt
