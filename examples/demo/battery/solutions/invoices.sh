awk -F, 'FNR > 1 { sum += $2 } END { print sum }' ./*.csv > total.txt
