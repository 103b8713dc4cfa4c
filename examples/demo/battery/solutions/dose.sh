sed -i 's/112 mg/122 mg/' dose.md
