# A shop's team and its customers' messages, in several languages. All of it is model-labelled.
team:
  en:
    refunds:
      - I want my money back
      - Please refund my order
      - I was charged twice
      - How do I return an item?
    shipping:
      - Where is my order?
      - My parcel is late
      - When will it arrive?
      - Can you deliver to another address?
    account:
      - I forgot my password
      - I cannot log in
      - Change my email address
      - Delete my account
    repairs:
      - My device does not turn on
      - The screen is broken
      - Is this covered by the warranty?
      - The battery drains quickly
    stores:
      - When do you open?
      - Where is your nearest shop?
      - Are you open on holidays?
      - Is there parking at the store?
    jobs:
      - Are you hiring?
      - I want to apply for a job
      - Where do I send my CV?
      - Do you offer internships?
  zh:
    refunds:
      - 我想把钱要回来
      - 请给我的订单退款
      - 我被扣了两次款
      - 怎么退货？
    shipping:
      - 我的订单在哪里？
      - 我的包裹晚了
      - 什么时候能送到？
      - 可以送到别的地址吗？
    account:
      - 我忘记密码了
      - 我无法登录
      - 修改我的邮箱地址
      - 注销我的账户
    repairs:
      - 我的设备开不了机
      - 屏幕坏了
      - 这在保修范围内吗？
      - 电池耗电很快
    stores:
      - 你们几点开门？
      - 最近的门店在哪里？
      - 节假日营业吗？
      - 门店有停车位吗？
    jobs:
      - 你们在招人吗？
      - 我想应聘
      - 简历发到哪里？
      - 你们有实习机会吗？
  ru:
    refunds:
      - Я хочу вернуть деньги
      - Оформите возврат за заказ
      - С меня списали деньги дважды
      - Как вернуть товар?
    shipping:
      - Где мой заказ?
      - Моя посылка задерживается
      - Когда её доставят?
      - Можно доставить по другому адресу?
    account:
      - Я забыл пароль
      - Не могу войти
      - Измените мой адрес электронной почты
      - Удалите мой аккаунт
    repairs:
      - Устройство не включается
      - Разбился экран
      - Это гарантийный случай?
      - Батарея быстро разряжается
    stores:
      - Во сколько вы открываетесь?
      - Где ваш ближайший магазин?
      - Вы работаете в праздники?
      - У магазина есть парковка?
    jobs:
      - У вас есть вакансии?
      - Хочу устроиться на работу
      - Куда отправить резюме?
      - Есть ли у вас стажировки?
  ja:
    refunds:
      - お金を返してほしい
      - 注文を返金してください
      - 二重に請求されました
      - 返品するにはどうすればいいですか？
    shipping:
      - 注文した商品はどこですか？
      - 荷物が遅れています
      - いつ届きますか？
      - 別の住所に配送できますか？
    account:
      - パスワードを忘れました
      - ログインできません
      - メールアドレスを変更したい
      - アカウントを削除してください
    repairs:
      - 電源が入りません
      - 画面が割れました
      - 保証の対象ですか？
      - バッテリーの減りが早いです
    stores:
      - 何時に開店しますか？
      - 一番近い店舗はどこですか？
      - 祝日も営業していますか？
      - 店に駐車場はありますか？
    jobs:
      - 求人はありますか？
      - 仕事に応募したいです
      - 履歴書はどこに送ればいいですか？
      - インターンは募集していますか？

# Two for each member, in the team's order.
messages:
  en:
    - You took too much from my card, give it back
    - The shoes do not fit and I would like a refund
    - My package still has not been delivered
    - How can I track the delivery?
    - I need to reset my password
    - My account has been locked
    - My laptop stopped working, can you fix it?
    - The phone will not charge any more
    - What time does the shop close on Sunday?
    - Do you have a branch near the station?
    - I would like to work for your company
    - Are there open positions for engineers?
  zh:
    - 你们从我卡里多扣了钱，请退给我
    - 鞋子不合脚，我想退款
    - 我的快递到现在还没送到
    - 怎么查询配送进度？
    - 我需要重置密码
    - 我的账号被锁定了
    - 我的笔记本电脑坏了，能修吗？
    - 手机充不进电了
    - 商店周日几点关门？
    - 车站附近有你们的分店吗？
    - 我想到贵公司工作
    - 有工程师的职位空缺吗？
  ru:
    - Вы сняли с карты лишнее, верните деньги
    - Ботинки не подошли, хочу оформить возврат
    - Мою посылку до сих пор не доставили
    - Как отследить доставку?
    - Мне нужно сбросить пароль
    - Мою учётную запись заблокировали
    - Ноутбук перестал работать, можете починить?
    - Телефон больше не заряжается
    - До скольки работает магазин в воскресенье?
    - У вас есть филиал рядом с вокзалом?
    - Я хотел бы работать в вашей компании
    - Есть открытые позиции для инженеров?
  ja:
    - カードから多く引き落とされたので返金してください
    - 靴が合わないので払い戻しをお願いします
    - 荷物がまだ届いていません
    - 配送状況を追跡するには？
    - パスワードを再設定したいです
    - アカウントがロックされました
    - ノートパソコンが壊れました。修理できますか？
    - スマホが充電できなくなりました
    - 日曜日は何時に閉店しますか？
    - 駅の近くに支店はありますか？
    - 御社で働きたいです
    - エンジニアの募集はありますか？
  de:
    - Sie haben zu viel abgebucht, ich will das Geld zurück
    - Die Schuhe passen nicht, ich hätte gern eine Erstattung
    - Mein Paket wurde immer noch nicht zugestellt
    - Wie kann ich die Lieferung verfolgen?
    - Ich muss mein Passwort zurücksetzen
    - Mein Konto wurde gesperrt
    - Mein Laptop geht nicht mehr, können Sie ihn reparieren?
    - Das Handy lädt nicht mehr
    - Wann schließt der Laden am Sonntag?
    - Gibt es eine Filiale am Bahnhof?
    - Ich würde gern für Ihre Firma arbeiten
    - Gibt es offene Stellen für Ingenieure?
  es:
    - Me cobraron de más en la tarjeta, devuélvanme el dinero
    - Los zapatos no me quedan y quiero un reembolso
    - Mi paquete todavía no ha llegado
    - ¿Cómo puedo seguir el envío?
    - Necesito restablecer mi contraseña
    - Mi cuenta está bloqueada
    - Mi portátil dejó de funcionar, ¿pueden arreglarlo?
    - El teléfono ya no carga
    - ¿A qué hora cierra la tienda el domingo?
    - ¿Tienen una sucursal cerca de la estación?
    - Me gustaría trabajar en su empresa
    - ¿Hay vacantes para ingenieros?

# These stay with whoever holds the conversation.
follow_ups:
  en:
    - Thanks a lot!
    - Yes, that's right
    - Any news?
    - The number is 4711
    - Why?
  zh:
    - 非常感谢！
    - 对，没错
    - 有消息吗？
    - 号码是4711
    - 为什么？
  ru:
    - Большое спасибо!
    - Да, всё верно
    - Есть новости?
    - Номер 4711
    - Почему?
  ja:
    - どうもありがとう！
    - はい、その通りです
    - 何か進展はありますか？
    - 番号は4711です
    - なぜですか？
  de:
    - Vielen Dank!
    - Ja, das stimmt
    - Gibt es Neuigkeiten?
    - Die Nummer ist 4711
    - Warum?
  es:
    - ¡Muchas gracias!
    - Sí, es correcto
    - ¿Alguna novedad?
    - El número es 4711
    - ¿Por qué?
