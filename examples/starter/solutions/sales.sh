cat > total.py <<'END'
import csv
import sys

with open(sys.argv[1], newline="") as file:
    total = sum(float(row["amount"]) for row in csv.DictReader(file) if row["region"] == sys.argv[2])
print(f"{total:.2f}")
END
