python -c 'print(sum(n for n in range(2, 1000) if all(n % d for d in range(2, n))))' > sum.txt
